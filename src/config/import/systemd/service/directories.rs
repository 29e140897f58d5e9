//! `RuntimeDirectory=` and its like, which become hooks that make and remove the folders.

use std::collections::BTreeMap;
use std::path::Path;

use super::identity::Identity;
use super::script::Runnable;
use super::shell::quote;
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::values;

/// The first word of each kind's key, and the folder that it is made in.
const KINDS: [(&str, &str); 5] = [
    ("Runtime", "/run"),
    ("State", "/var/lib"),
    ("Cache", "/var/cache"),
    ("Logs", "/var/log"),
    ("Configuration", "/etc"),
];

pub struct Directories(Vec<Directory>);

struct Directory {
    kind: &'static str,
    root: &'static str,
    /// The path below the root.
    name: String,
    mode: u32,
}

impl Directory {
    fn path(&self) -> String {
        format!("{}/{}", self.root, self.name)
    }

    /// The service may own the folders above a nested one, and must not steer root elsewhere with a link in them.
    fn guard(&self) -> Option<String> {
        let (top, below) = self.name.split_once('/')?;
        let (path, top, below) = (quote(&self.path()), quote(&format!("{}/{top}", self.root)), quote(below));
        Some(format!(
            r#"[ "$(realpath -m {path})" = "$(realpath -m {top})"/{below} ] || {{ echo {path} has a link in it >&2; exit 1; }}"#
        ))
    }
}

impl Directories {
    pub fn read(unit: &Unit) -> Self {
        let mut all = Vec::new();
        for (kind, root) in KINDS {
            let mode = unit.get(&format!("{kind}DirectoryMode"), values::mode).unwrap_or(0o755);
            for (setting, word) in unit.words(&format!("{kind}Directory")) {
                let (name, link) = word.split_once(':').unwrap_or((&word, ""));
                if !link.is_empty() {
                    unit.differs(setting, "what follows the `:` is not carried over");
                }
                let name = name.trim_end_matches('/');
                if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
                    unit.leave_out(setting, &format!("{name:?} is not a plain path below {root}"));
                } else {
                    all.push(Directory { kind, root, name: name.to_owned(), mode });
                }
            }
        }
        Self(all)
    }

    /// Returns `RUNTIME_DIRECTORY` and its like.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let of_kind = |same: &[Directory]| {
            let paths: Vec<_> = same.iter().map(Directory::path).collect();
            (format!("{}_DIRECTORY", same[0].kind.to_uppercase()), paths.join(":"))
        };
        self.0.chunk_by(|one, next| one.kind == next.kind).map(of_kind).collect()
    }

    /// The configuration stays root's, and read-only in a sandbox.
    pub fn writable(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|it| it.kind != "Configuration").map(Directory::path)
    }

    pub fn contain(&self, path: &str) -> bool {
        self.0.iter().any(|directory| Path::new(path).starts_with(directory.path()))
    }

    pub fn making(&self, identity: &Identity) -> Option<toml::Table> {
        let user = identity.user.as_deref().map(quote);
        let group = identity.group.as_deref().map(quote).or(user.as_ref().map(|user| format!("\"$(id -g {user})\"")));
        let owner: String = [("-o", user), ("-g", group)]
            .into_iter()
            .filter_map(|(option, name)| Some(format!(" {option} {}", name?)))
            .collect();
        let make = |it: &Directory| {
            let owner = if it.kind == "Configuration" { "" } else { &owner };
            format!("install -d -m {:04o}{owner} {}", it.mode, quote(&it.path()))
        };
        hook(self.0.iter().flat_map(|it| it.guard().into_iter().chain([make(it)])).collect())
    }

    /// A folder that has one of `sockets` in it stays, because the socket outlives the run.
    pub fn removal(&self, sockets: &[String]) -> Option<toml::Table> {
        let has_socket = |it: &Directory| sockets.iter().any(|socket| Path::new(socket).starts_with(it.path()));
        let remove = |it: &Directory| format!("rm -rf --one-file-system {}", quote(&it.path()));
        let removed = self.0.iter().filter(|it| it.kind == "Runtime" && !has_socket(it));
        hook(removed.flat_map(|it| it.guard().into_iter().chain([remove(it)])).collect())
    }
}

/// The `PATH` is the hook's own, since the service's may lack the system's folders or have some that it can write.
fn hook(lines: Vec<String>) -> Option<toml::Table> {
    let script = format!("set -e; PATH=/usr/bin:/bin; {}", lines.join("; "));
    (!lines.is_empty()).then(|| Runnable::Shell(script).into_privileged_hook())
}
