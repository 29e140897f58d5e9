//! The values of the keys that make a process a container.

use std::path::{Path, PathBuf};

use crate::config::syntax::field::Field;
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{boolean, scalar, word};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::{Capabilities, Mount, Propagation, Volume, reference};

pub fn image(field: &Field<'_>) -> Option<String> {
    field.or_fail(reference::normalise(field.text()?, field.report.folder(&field.node.at)))
}

pub fn capabilities(field: &Field<'_>) -> Option<Vec<String>> {
    field.list(|name| name.or_fail(Capabilities::parse(name.text()?)))
}

pub const MOUNT_KEYS: &[Key<Mount>] = keys! { |mount, field|
    /// The path on the host that is mounted.
    "source": scalar() => mount.source = Volume::Host(field.path()?),
    /// In place of `source`, the name of an empty folder that a pod's members share for one launch.
    "volume": scalar() => mount.source = Volume::Shared { name: field.name(field.text()?)?, in_memory: false, size_limit: None, group: None },
    /// In place of `source`, the name of a folder in the state directory that lasts until `dacapo volume rm`.
    "claim": scalar() => mount.source = Volume::Claim { claim: field.claim_name(field.text()?)?, group: None },
    /// The absolute path of the mount in the container.
    "target": scalar() => mount.target = mount_target(field, field.text()?)?,
    /// Whether the mount is read-only.
    "read_only": boolean() => mount.read_only = field.boolean()?,
    /// Which way later mounts below it are passed on. It needs `daemon.allow_privileged`.
    "propagation": word::<Propagation>() => mount.propagation = Some(field.word()?),
};

/// Reads a table of [`MOUNT_KEYS`], or `SOURCE:TARGET[:ro]`.
pub fn mount(field: &Field<'_>) -> Option<Mount> {
    let mut mount = Mount {
        source: Volume::Host(PathBuf::new()),
        sub_path: None,
        target: PathBuf::new(),
        read_only: false,
        propagation: None,
    };
    if matches!(field.node.value, Value::Table(_)) {
        let given = table::read(field, MOUNT_KEYS, &mut mount);
        let sources = ["source", "volume", "claim"].into_iter().filter(|key| given.contains_key(key));
        let is_whole = given.contains_key("target") && sources.count() == 1;
        return if is_whole {
            Some(mount)
        } else {
            field.fail("a mount needs a target, and a source or a volume or a claim", None)
        };
    }
    let (source, target, read_only) = match field.text()?.split(':').collect::<Vec<_>>()[..] {
        [source, target] | [source, target, "rw"] => (source, target, false),
        [source, target, "ro"] => (source, target, true),
        _ => return field.expected(r#""SOURCE:TARGET", "SOURCE:TARGET:ro" or a table"#),
    };
    let source = field.or_fail(std::path::absolute(field.report.folder(&field.node.at).join(source)))?;
    Some(Mount { source: Volume::Host(source), target: mount_target(field, target)?, read_only, ..mount })
}

pub fn mount_target(field: &Field<'_>, path: &str) -> Option<PathBuf> {
    let is_valid = path.starts_with('/') && Path::new(path) != Path::new("/");
    if is_valid {
        Some(path.into())
    } else {
        field.fail(format_args!("{path:?} is not an absolute path below /"), None)
    }
}
