//! The values of the keys that confine a process.

use std::collections::BTreeMap;

use super::container::{capabilities, mount_target};
use crate::config::syntax::field::{Field, shortened};
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{list, string};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::words::same_word;
use crate::spec::{Capabilities, Device, SandboxPath, Seccomp, SysctlNamespace};

pub const CAPABILITY_KEYS: &[Key<Capabilities>] = keys! { |changes, field|
    /// The capabilities that it gets, such as `"NET_ADMIN"` or `"ALL"`: besides Docker's 14, or on the host as ambient ones.
    "add": list(string()) => changes.add = capabilities(field)?,
    /// The capabilities that are taken from it, such as `"NET_RAW"` or `"ALL"`.
    "drop": list(string()) => changes.drop = capabilities(field)?,
};

/// Reads a table of [`CAPABILITY_KEYS`], or a list of all that the process is to have.
pub fn read_capabilities(changes: &mut Capabilities, field: &Field<'_>) -> Option<()> {
    if matches!(field.node.value, Value::Table(_)) {
        table::read(field, CAPABILITY_KEYS, changes);
    } else {
        *changes = Capabilities::exactly(capabilities(field)?);
    }
    Some(())
}

/// Reads true, false or a list of paths.
pub fn read_only_paths(field: &Field<'_>) -> Option<Vec<SandboxPath>> {
    // A word such as "yes" would otherwise pass for a folder beside the config.
    if matches!(field.node.value, Value::List(_)) || field.text()?.contains('/') {
        return field.list(sandbox_path);
    }
    Some(Vec::from_iter(field.boolean()?.then(SandboxPath::root)))
}

pub fn sandbox_path(field: &Field<'_>) -> Option<SandboxPath> {
    let text = field.text()?;
    let path = text.strip_prefix('-').unwrap_or(text);
    if path.is_empty() || matches!(field.node.value, Value::Bare(_)) && matches!(path, "true" | "false") {
        return field.expected("a path");
    }
    let absolute = field.or_fail(std::path::absolute(field.report.folder(&field.node.at).join(path)))?;
    Some(SandboxPath { path: absolute, is_optional: path != text })
}

/// The inner `None` is `"unconfined"`.
pub fn seccomp(field: &Field<'_>) -> Option<Option<Seccomp>> {
    const WHAT: &str = r#""default", "unconfined" or a file, such as "./profile" or "profile.json""#;
    match field.text()? {
        word if same_word(word, "unconfined") => Some(None),
        word if same_word(word, "default") || same_word(word, "RuntimeDefault") => Some(Some(Seccomp::Default)),
        // A misspelt word would otherwise pass for a file that a deploy has yet to put there.
        word if !word.contains(['/', '.']) => field.expected(WHAT),
        _ => Some(Some(Seccomp::File(field.path()?))),
    }
}

/// Reads `SOURCE[:TARGET][:ACCESS]`.
pub fn device(field: &Field<'_>) -> Option<Device> {
    const WHAT: &str = r#""/dev/NAME", "/dev/NAME:/dev/TARGET" or "/dev/NAME:/dev/TARGET:rwm""#;
    let (source, target, letters) = match field.text()?.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, source, "rwm"),
        [source, target] if target.starts_with('/') => (source, target, "rwm"),
        [source, letters] => (source, source, letters),
        [source, target, letters] => (source, target, letters),
        _ => return field.expected(WHAT),
    };
    let access: String = "rwm".chars().filter(|letter| letters.contains(*letter)).collect();
    if !source.starts_with('/') || access.is_empty() || access.len() != letters.len() {
        return field.expected(WHAT);
    }
    Some(Device { source: source.into(), target: mount_target(field, target)?, access })
}

/// Reads a table of sysctls. TOML makes inner tables of a name whose dots are not quoted.
pub fn sysctls(field: &Field<'_>, prefix: &str, sysctls: &mut BTreeMap<String, String>) -> Option<()> {
    for entry in field.entries()? {
        let (name, value) = (format!("{prefix}{}", entry.key), field.at(&entry.node));
        field.charge(name.len())?;
        if matches!(entry.node.value, Value::Table(_)) {
            self::sysctls(&value, &format!("{name}."), sysctls);
        } else {
            sysctls.extend(sysctl(&name, &value));
        }
    }
    Some(())
}

/// Returns the name with dots between its parts, and the value.
pub fn sysctl(name: &str, value: &Field<'_>) -> Option<(String, String)> {
    let separator = if name.contains('.') { '.' } else { '/' };
    let is_part =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    if !name.split(separator).all(is_part) {
        return value.fail(format_args!("{:?} is not a sysctl, such as \"kernel.shmmax\"", shortened(name)), None);
    }
    let name = name.replace('/', ".");
    if SysctlNamespace::of(&name).is_none() {
        let help = "a container has its own net.*, fs.mqueue.*, kernel.shm*, kernel.msg*, kernel.sem and \
            kernel.domainname; set any other on the host";
        let cause = format!("{:?} is not a sysctl that a container has to itself", shortened(&name));
        return value.fail(cause, Some(help.to_owned()));
    }
    Some((name, value.text()?.to_owned()))
}
