//! Checking each container's confinement against its other settings and the daemon's.

use std::collections::BTreeSet;

use super::config::ConfigBuilder;
use super::process::ProcessBuilder;
use crate::config::syntax::report::Report;
use crate::spec::{Container, Propagation, Spec, SysctlNamespace, Volume, split_replica};

pub const NEEDS_PERMISSION: &str = "needs daemon.allow_privileged = true";
pub const PERMISSION_HELP: &str = "set that key if this workload may be trusted with the host";

impl ConfigBuilder {
    /// It takes the built spec, because only that says which containers have a private network.
    pub fn check_confinement(&self, spec: &Spec, report: &Report) {
        let mut seen = BTreeSet::new();
        for (name, instance) in &spec.processes {
            let (name, _replica) = split_replica(name);
            if let Some((process, container)) = self.processes.get(name).zip(instance.exec.container.as_deref())
                && seen.insert(name)
            {
                if !self.daemon.allow_privileged {
                    refuse_privilege(process, container, report);
                }
                check_sysctls(process, container, report);
                check_bidirectional_mounts(process, container, report);
                if container.confinement.host_pid && !process.sockets.is_empty() {
                    let cause =
                        "with host_pid it cannot have sockets, since its pid is not known in time for LISTEN_PID";
                    process.error(report, "host_pid", cause, None);
                }
            }
        }
    }
}

/// A manifest has none of these keys. Its fields are refused where they are read, with their paths.
fn refuse_privilege(process: &ProcessBuilder, container: &Container, report: &Report) {
    for (key, what, is_set) in [
        ("privileged", "privileged", container.confinement.privileged),
        ("host_pid", "host_pid", container.confinement.host_pid),
        ("host_ipc", "host_ipc", container.confinement.host_ipc),
        ("mounts", "a mount's propagation", container.mounts.iter().any(|mount| mount.propagation.is_some())),
    ] {
        if is_set && process.given.contains_key(key) {
            process.error(report, key, &format!("{what} {NEEDS_PERMISSION}"), Some(PERMISSION_HELP));
        }
    }
}

fn check_sysctls(process: &ProcessBuilder, container: &Container, report: &Report) {
    for name in container.confinement.sysctls.keys() {
        let (shared, help) = match SysctlNamespace::of(name) {
            Some(SysctlNamespace::Network) if container.network.is_none() => {
                ("network", r#"give it network = "private", or the daemon --network private"#)
            }
            Some(SysctlNamespace::Ipc) if container.confinement.host_ipc => ("IPC namespace", "set it on the host"),
            Some(_) | None => continue,
        };
        let cause = format!("the sysctl {name} would change the host, whose {shared} it shares");
        process.error(report, "sysctls", &cause, Some(help));
    }
}

fn check_bidirectional_mounts(process: &ProcessBuilder, container: &Container, report: &Report) {
    for mount in container.mounts.iter().filter(|mount| mount.propagation == Some(Propagation::Bidirectional)) {
        let is_below = |target: &std::path::Path| target != mount.target && target.starts_with(&mount.target);
        let cause = if !container.confinement.privileged {
            "only a privileged container may have that"
        } else if !matches!(mount.source, Volume::Host(_) | Volume::Typed { .. }) {
            "only a path on the host may be that"
        } else if container.mounts.iter().any(|other| is_below(&other.target)) {
            "the mount below it would be left on the host"
        } else {
            continue;
        };
        let cause = format!("its mount at {} is Bidirectional, and {cause}", mount.target.display());
        process.error(report, "mounts", &cause, None);
    }
}
