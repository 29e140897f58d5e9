//! Checking each process's confinement against its other settings and the daemon's.

use std::collections::BTreeSet;
use std::path::Path;

use super::config::ConfigBuilder;
use super::process::ProcessBuilder;
use crate::config::syntax::report::Report;
use crate::spec::{Capabilities, Container, Propagation, Spec, SysctlNamespace, TMP_FOLDERS, Volume, split_replica};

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

impl ProcessBuilder {
    /// Moves the keys that both kinds of process have to where this kind keeps them.
    pub(super) fn place_confinement(&mut self) {
        if self.is_container() {
            self.container.no_new_privileges |= std::mem::take(&mut self.spec.exec.sandbox).no_new_privileges;
        } else if self.own.contains_key("capabilities") && self.container.capabilities != Capabilities::default() {
            // Those of `[defaults]` have always been for containers alone, and an upgrade must not change what runs.
            self.spec.exec.capabilities = Some(self.container.capabilities.clone());
        }
    }

    pub(super) fn validate_sandbox(&self, report: &Report) {
        if self.is_container() {
            for (key, help) in [
                ("sandbox.read_only", "a container has read_only = true"),
                ("sandbox.writable", "a container has mounts"),
                ("sandbox.private_tmp", "a container's /tmp is its own already"),
            ] {
                if self.own.contains_key(key) {
                    self.error(report, key, &format!("{key} is for a process on the host"), Some(help));
                }
            }
            return;
        }
        if self.given.contains_key("capabilities") && !self.own.contains_key("capabilities") {
            let cause = "the capabilities in [defaults] are for containers, and it is on the host";
            self.warning(report, "capabilities", cause, Some("write them in its own table, if it is to have them"));
        }
        let sandbox = &self.spec.exec.sandbox;
        let writable: BTreeSet<&Path> = sandbox.writable.iter().map(|listed| &*listed.path).collect();
        for path in sandbox.read_only.iter().map(|listed| &*listed.path) {
            let other = if writable.contains(path) {
                "sandbox.writable"
            } else if sandbox.private_tmp && TMP_FOLDERS.map(Path::new).contains(&path) {
                "sandbox.private_tmp"
            } else {
                continue;
            };
            let cause = format!("{} is in sandbox.read_only, and {other} makes it writable", path.display());
            self.error(report, "sandbox.read_only", &cause, None);
        }
        if !writable.is_empty() && sandbox.read_only.is_empty() && !sandbox.private_tmp {
            let cause = "sandbox.writable has no effect, since nothing is read-only";
            self.warning(report, "sandbox.writable", cause, Some("add sandbox.read_only = true"));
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
        let is_below = |target: &Path| target != mount.target && target.starts_with(&mount.target);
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
