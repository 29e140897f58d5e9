//! Whether this host has really stopped running pods.

use std::path::Path;

use crate::sys::procfs;

const KUBELETS: [&str; 4] = ["kubelet", "k3s-server", "k3s-agent", "kubelite"];

/// The first thing that is still there.
pub fn leftover(kubelet_dir: &Path) -> Option<String> {
    let (Ok(mounts), true) = (std::fs::read("/proc/self/mountinfo"), procfs::is_ours()) else {
        return Some("/proc cannot be read".to_owned());
    };
    let processes = procfs::all().into_iter().filter(|process| !process.dead).collect::<Vec<_>>();
    let is_in_pod =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|groups| groups.contains("kubepods"));
    if let Some(kubelet) = processes.iter().find(|process| KUBELETS.contains(&&*process.name)) {
        return Some(format!("the kubelet is still running, as pid {}", kubelet.pid));
    }
    if let Some(process) = processes.iter().find(|process| is_in_pod(process.pid)) {
        return Some(format!("a pod's process is still running: {}, pid {}", process.name, process.pid));
    }
    let mounts = String::from_utf8_lossy(&mounts);
    let is_volume = |point: &&str| {
        ["pods", "plugins"]
            .iter()
            .any(|folder| Path::new(point).parent().is_some_and(|it| it.starts_with(kubelet_dir.join(folder))))
    };
    mounts
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .find(is_volume)
        .map(|point| format!("a volume is still mounted at {point}"))
}

/// From the output of `systemctl list-jobs`.
pub fn is_powering_off(jobs: &str) -> bool {
    let has = |targets: &[&str]| jobs.split_whitespace().any(|word| targets.contains(&word));
    has(&["poweroff.target", "halt.target"]) && !has(&["reboot.target", "kexec.target", "soft-reboot.target"])
}
