//! A profile in a file: the OCI's format, with what Docker and podman add to it.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::safe_path::Place;
use crate::sys::describe;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the seccomp profile {}: {cause}", path.display())]
pub struct ProfileError {
    path: PathBuf,
    cause: String,
    pub is_missing: bool,
}

/// A misspelt field is an error, because a rule without its condition may allow too much. Go writes an empty list as
/// `null`, so every list is optional.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object with a defaultAction")]
pub struct Profile {
    default_action: Action,
    default_errno_ret: Option<u16>,
    default_errno: Option<ErrnoName>,
    architectures: Option<Vec<String>>,
    arch_map: Option<Vec<ArchFamily>>,
    flags: Option<Vec<String>>,
    listener_path: Option<String>,
    listener_metadata: Option<String>,
    syscalls: Option<Vec<Rule>>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ArchFamily {
    architecture: String,
    sub_architectures: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    name: Option<String>,
    names: Option<Vec<String>>,
    action: Action,
    errno_ret: Option<u16>,
    errno: Option<ErrnoName>,
    args: Option<Vec<Argument>>,
    includes: Option<Condition>,
    excludes: Option<Condition>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Argument {
    index: u8,
    #[serde(default)]
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: Comparison,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Condition {
    caps: Option<Vec<String>>,
    arches: Option<Vec<String>>,
    min_kernel: Option<KernelVersion>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Action {
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Errno,
    #[serde(rename = "SCMP_ACT_KILL", alias = "SCMP_ACT_KILL_THREAD")]
    KillThread,
    #[serde(rename = "SCMP_ACT_KILL_PROCESS")]
    KillProcess,
    #[serde(rename = "SCMP_ACT_LOG")]
    Log,
    #[serde(rename = "SCMP_ACT_NOTIFY")]
    Notify,
    #[serde(rename = "SCMP_ACT_TRACE")]
    Trace,
    #[serde(rename = "SCMP_ACT_TRAP")]
    Trap,
}

#[derive(Serialize, Deserialize)]
enum Comparison {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_NE")]
    NotEqual,
    #[serde(rename = "SCMP_CMP_LT")]
    Less,
    #[serde(rename = "SCMP_CMP_LE")]
    LessOrEqual,
    #[serde(rename = "SCMP_CMP_GT")]
    Greater,
    #[serde(rename = "SCMP_CMP_GE")]
    GreaterOrEqual,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

/// An error as podman writes it: a name such as `"EPERM"`, or a number in quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct ErrnoName(u16);

impl TryFrom<String> for ErrnoName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let by_name = || (1..256).find(|number| format!("{:?}", Errno::from_raw(i32::from(*number))) == text);
        text.parse().ok().or_else(by_name).map(Self).ok_or_else(|| format!("{text:?} is not an errno, such as EPERM"))
    }
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "String")]
struct KernelVersion(u32, u32);

impl TryFrom<String> for KernelVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err(format!("{text:?} is not a kernel's version, such as \"4.8\"")),
        }
    }
}

/// What a rule's `includes` and `excludes` are held against.
pub struct Target<'a> {
    capabilities: &'a [String],
    arch: &'a str,
    seccomp_arch: Option<&'a str>,
    kernel: KernelVersion,
}

impl<'a> Target<'a> {
    pub fn here(capabilities: &'a [String]) -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let (arch, family) = super::architecture::names();
        let kernel = release.try_into().unwrap_or_default();
        Self { capabilities, arch, seccomp_arch: family.first().copied(), kernel }
    }
}

impl Profile {
    pub fn read(path: &Path) -> Result<Self, ProfileError> {
        let error = |cause, is_missing| ProfileError { path: path.to_owned(), cause, is_missing };
        let text = Place::find(path)
            .and_then(|place| io::read_to_string(io::Read::take(place.open_regular()?, MAX_BYTES + 1)))
            .map_err(|cause| error(describe(&cause).to_string(), cause.kind() == io::ErrorKind::NotFound))?;
        Self::parse(&text).map_err(|cause| error(cause, false))
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.len() as u64 > MAX_BYTES {
            return Err("it is larger than the limit of 1 MiB".to_owned());
        }
        let text = text.trim_start_matches('\u{feff}');
        let profile: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if !items(&profile.architectures).is_empty() && !items(&profile.arch_map).is_empty() {
            return Err("it has both architectures and archMap".to_owned());
        }
        if let Some(name) = items(&profile.architectures).iter().find(|name| !name.starts_with("SCMP_ARCH_")) {
            return Err(format!("{name:?} is not an architecture, such as SCMP_ARCH_X86_64"));
        }
        for (number, rule) in items(&profile.syscalls).iter().enumerate() {
            if rule.name.is_none() && rule.names.is_none() {
                return Err(format!("syscalls[{number}] has no names"));
            }
            if items(&rule.args).iter().any(|argument| argument.index > 5) {
                return Err(format!("syscalls[{number}] has an argument whose index is not from 0 to 5"));
            }
        }
        Ok(profile)
    }

    /// Returns the profile in the OCI's format, with the rules that apply to the target.
    pub fn filter(&self, target: &Target<'_>) -> Value {
        let ours = items(&self.arch_map).iter().filter(|family| Some(&*family.architecture) == target.seccomp_arch);
        let mapped = ours.flat_map(|family| [&family.architecture].into_iter().chain(items(&family.sub_architectures)));
        let rules = items(&self.syscalls).iter().filter(|rule| rule.applies_to(target)).filter_map(Rule::to_oci);
        without_nulls(json!({
            "defaultAction": self.default_action,
            "defaultErrnoRet": errno(self.default_action, self.default_errno, self.default_errno_ret),
            "architectures": items(&self.architectures).iter().chain(mapped).collect::<Vec<_>>(),
            "flags": self.flags,
            "listenerPath": self.listener_path,
            "listenerMetadata": self.listener_metadata,
            "syscalls": rules.collect::<Vec<_>>(),
        }))
    }
}

impl Rule {
    /// A rule needs all that it includes, and none of what it excludes.
    fn applies_to(&self, target: &Target<'_>) -> bool {
        let has = |capability: &String| target.capabilities.contains(capability);
        let names_arch = |condition: &Condition| items(&condition.arches).iter().any(|arch| arch == target.arch);
        let is_included = self.includes.as_ref().is_none_or(|it| {
            items(&it.caps).iter().all(has)
                && (items(&it.arches).is_empty() || names_arch(it))
                && it.min_kernel.is_none_or(|least| target.kernel >= least)
        });
        let is_excluded = self.excludes.as_ref().is_some_and(|it| {
            items(&it.caps).iter().any(has)
                || names_arch(it)
                || it.min_kernel.is_some_and(|least| target.kernel >= least)
        });
        is_included && !is_excluded
    }

    fn to_oci(&self) -> Option<Value> {
        let names: Vec<_> = self.name.iter().chain(items(&self.names)).filter(|name| !name.is_empty()).collect();
        let errno = errno(self.action, self.errno, self.errno_ret);
        let rule = json!({ "names": names, "action": self.action, "errnoRet": errno, "args": self.args });
        (!names.is_empty()).then(|| without_nulls(rule))
    }
}

/// As with podman, a name outranks a number. crun refuses either for an action that has no use for it.
fn errno(action: Action, name: Option<ErrnoName>, number: Option<u16>) -> Option<u16> {
    name.map(|ErrnoName(number)| number).or(number).filter(|_| matches!(action, Action::Errno | Action::Trace))
}

fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_applies_by_capabilities_architecture_and_kernel() {
        let rule = |name: &str, side: &str, condition: Value| json!({ "name": name, "action": "SCMP_ACT_LOG", side: condition });
        let profile = json!({
            "defaultAction": "SCMP_ACT_ERRNO",
            "defaultErrno": "ENOSYS",
            "archMap": [
                { "architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86"] },
                { "architecture": "SCMP_ARCH_RISCV64", "subArchitectures": null },
            ],
            "syscalls": [
                rule("kept", "includes", json!({ "caps": ["CAP_KILL"], "arches": ["arm", "amd64"], "minKernel": "5.9" })),
                rule("a", "includes", json!({ "caps": ["CAP_KILL", "CAP_BPF"] })),
                rule("b", "includes", json!({ "arches": ["arm"] })),
                rule("c", "includes", json!({ "minKernel": "5.11" })),
                rule("d", "excludes", json!({ "caps": ["CAP_KILL", "CAP_BPF"] })),
                rule("e", "excludes", json!({ "arches": ["amd64"] })),
                rule("f", "excludes", json!({ "minKernel": "5.10" })),
                { "names": ["refused"], "action": "SCMP_ACT_ERRNO", "errnoRet": 22, "excludes": {}, "args": null },
            ],
        });
        let target = Target {
            capabilities: &["CAP_KILL".to_owned()],
            arch: "amd64",
            seccomp_arch: Some("SCMP_ARCH_X86_64"),
            kernel: KernelVersion(5, 10),
        };
        let expected = json!({
            "defaultAction": "SCMP_ACT_ERRNO",
            "defaultErrnoRet": libc::ENOSYS,
            "architectures": ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
            "syscalls": [
                { "names": ["kept"], "action": "SCMP_ACT_LOG" },
                { "names": ["refused"], "action": "SCMP_ACT_ERRNO", "errnoRet": 22 },
            ],
        });
        assert_eq!(Profile::parse(&format!("\u{feff}{profile}")).unwrap().filter(&target), expected);
    }
}
