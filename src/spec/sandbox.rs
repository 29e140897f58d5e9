//! What a process on the host may write and gain.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

/// `sandbox.private_tmp` replaces these folders.
pub const TMP_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Sandbox {
    /// `read_only = true` is a list that has only `/`.
    #[serde(serialize_with = "boolean_or_list")]
    pub read_only: Vec<SandboxPath>,
    pub writable: Vec<SandboxPath>,
    pub no_new_privileges: bool,
    pub private_tmp: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxPath {
    pub path: PathBuf,
    /// The path was written with a `-` before it, and so may be missing.
    pub is_optional: bool,
}

impl Sandbox {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    /// Each path, with the key that has it.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &SandboxPath)> {
        let read_only = self.read_only.iter().map(|path| ("sandbox.read_only", path));
        read_only.chain(self.writable.iter().map(|path| ("sandbox.writable", path)))
    }
}

impl SandboxPath {
    pub fn root() -> Self {
        Self { path: "/".into(), is_optional: false }
    }
}

impl Serialize for SandboxPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{}", if self.is_optional { "-" } else { "" }, self.path.display()))
    }
}

fn boolean_or_list<S: Serializer>(paths: &[SandboxPath], serializer: S) -> Result<S::Ok, S::Error> {
    match paths {
        [] => serializer.serialize_bool(false),
        [only] if only.path == Path::new("/") => serializer.serialize_bool(true),
        _ => paths.serialize(serializer),
    }
}
