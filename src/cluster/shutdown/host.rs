//! What is left of the kubelet and its pods on this host.

use std::path::{Path, PathBuf};

use crate::sys::Pid;
use crate::sys::files::mount::{self, Mount};
use crate::sys::process::own;
use crate::sys::process::procfs::{self, Stat};

const KUBELETS: [&str; 4] = ["kubelet", "k3s-server", "k3s-agent", "kubelite"];

pub struct Host {
    pub kubelet: Option<Pid>,
    /// These processes belong to pods. Our own process and its forks are left out.
    pub processes: Vec<Stat>,
    pub volumes: Vec<Mount>,
}

impl Host {
    /// Returns `None` if `/proc` cannot be read. `volume_dirs` are those that [`volume_dirs`] gives.
    pub fn scan(volume_dirs: &[PathBuf]) -> Option<Self> {
        let mut volumes = mount::all().ok().filter(|_| procfs::is_ours())?;
        volumes.retain(|mount| volume_dirs.iter().any(|dir| mount.is_below(dir)));
        let mut processes = procfs::all();
        let us = procfs::stat(own::pid())?;
        // Any other child was inherited through an `exec`, or is an orphan, and may well be a pod's.
        let is_ours = |process: &Stat| [process.pid, process.parent].contains(&us.pid) && process.name == us.name;
        processes.retain(|process| !process.dead && !is_ours(process));
        let kubelet = processes.iter().find(|process| KUBELETS.contains(&&*process.name)).map(|process| process.pid);
        processes.retain(|process| is_in_pod(process.pid));
        Some(Self { kubelet, processes, volumes })
    }

    /// Returns the first thing that is still there.
    pub fn leftover(&self) -> Option<Leftover> {
        if let Some(pid) = self.kubelet {
            return Some(Leftover::Kubelet { pid });
        }
        if let Some(process) = self.processes.first() {
            return Some(Leftover::Process { name: process.name.to_string(), pid: process.pid });
        }
        self.volumes.first().map(|volume| Leftover::Volume { point: volume.point.clone() })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Leftover {
    #[error("the kubelet is still running, as pid {pid}")]
    Kubelet { pid: Pid },
    #[error("a pod's process is still running: {name}, pid {pid}")]
    Process { name: String, pid: Pid },
    #[error("a volume is still mounted at {}", point.display())]
    Volume { point: PathBuf },
}

/// Returns the folders below which the kubelet mounts volumes, with links resolved as they are in the table of mounts.
pub fn volume_dirs(kubelet_dir: &Path) -> [PathBuf; 2] {
    let resolved = |path: PathBuf| path.canonicalize().unwrap_or(path);
    ["pods", "plugins"].map(|name| resolved(resolved(kubelet_dir.to_owned()).join(name)))
}

pub fn is_in_pod(pid: Pid) -> bool {
    let membership = std::fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    String::from_utf8_lossy(&membership).lines().filter_map(|line| line.splitn(3, ':').nth(2)).any(is_cgroup_of_pods)
}

fn is_cgroup_of_pods(path: &str) -> bool {
    path.split('/').any(|name| matches!(name, "kubepods" | "kubepods.slice") || is_slice_of_pod(name))
}

/// A pod's slice is not below `kubepods.slice` if the kubelet has a `cgroupRoot`, which is put before each name, or if
/// the runtime does not use systemd's driver, and so makes one folder named `SLICE:RUNTIME:ID`.
fn is_slice_of_pod(name: &str) -> bool {
    let Some(slice) = name.split(':').next().and_then(|unit| unit.strip_suffix(".slice")) else { return false };
    let is_uid = |uid: &str| uid.len() >= 32 && uid.chars().all(|it| it.is_ascii_hexdigit() || it == '_');
    match slice.split('-').collect::<Vec<_>>()[..] {
        [.., "kubepods", pod] | [.., "kubepods", "burstable" | "besteffort", pod] => {
            pod.strip_prefix("pod").is_some_and(is_uid)
        }
        _ => false,
    }
}

/// `jobs` is the output of `systemctl list-jobs`.
pub fn is_powering_off(jobs: &str) -> bool {
    let has = |targets: &[&str]| jobs.split_whitespace().any(|word| targets.contains(&word));
    has(&["poweroff.target", "halt.target"]) && !has(&["reboot.target", "kexec.target", "soft-reboot.target"])
}
