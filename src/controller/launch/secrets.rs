//! Where a process has the values of a manifest's Secrets, which decides whose words may be shown.
//!
//! Text that may have one is hidden whole. Replacing the value would miss one that is quoted, encoded or cut short.

use crate::spec::{Exec, Mount, Spec, Text, Volume};

/// Whether a Secret is in what a container runtime is given, and so may be in its errors.
pub fn are_in_settings(exec: &Exec) -> bool {
    let args = exec.container.iter().flat_map(|container| &container.args);
    exec.command.iter().chain(args).chain(exec.env.values()).any(Text::has_secret) || are_in_sub_paths(exec)
}

/// Whether a Secret is in a path that the shim opens, and so may be in its errors.
pub fn are_in_sub_paths(exec: &Exec) -> bool {
    mounts(exec).filter_map(|mount| mount.sub_path.as_ref()).any(Text::has_secret)
}

/// Whether a probe or a hook of this process can read a Secret. A Secret's files look the same as a ConfigMap's.
pub fn are_in_reach(exec: &Exec, spec: &Spec) -> bool {
    spec.has_secrets && (are_in_settings(exec) || mounts(exec).any(|it| matches!(it.source, Volume::Files { .. })))
}

fn mounts(exec: &Exec) -> impl Iterator<Item = &Mount> {
    exec.container.iter().flat_map(|container| &container.mounts)
}
