//! Emptying a host of pods before its shutdown is announced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::host::{self, Host, Leftover};
use crate::sys::describe;
use crate::sys::files::mount::{Mount, Unmount};
use crate::sys::process::procfs::Stat;
use crate::sys::process::signal;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Why the host is not known to be empty of pods.
#[derive(Debug, thiserror::Error)]
pub enum NotEmpty {
    #[error("/proc cannot be read")]
    ProcUnreadable,
    #[error(transparent)]
    Leftover(Leftover),
    #[error("a volume is still mounted at {}: {}", point.display(), describe(cause))]
    UnmountFailed { point: PathBuf, cause: io::Error },
    #[error("a volume is still mounted at {}: its sync or unmount has not finished", point.display())]
    UnmountUnfinished { point: PathBuf },
}

/// Waits until no kubelet, pod's process or volume is left, or says what is. With a `stopper` it ends the last two.
pub fn await_no_pods(kubelet_dir: &Path, timeout: Duration, mut stopper: Option<Stopper>) -> Result<(), NotEmpty> {
    let (began, volume_dirs) = (Instant::now(), host::volume_dirs(kubelet_dir));
    loop {
        let host = Host::scan(&volume_dirs).ok_or(NotEmpty::ProcUnreadable)?;
        let Some(leftover) = host.leftover() else { return Ok(()) };
        if began.elapsed() >= timeout {
            return Err(stopper
                .and_then(|stopper| stopper.unmount_failure(&host))
                .unwrap_or(NotEmpty::Leftover(leftover)));
        }
        if let Some(stopper) = &mut stopper {
            stopper.advance(&host);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Stops pods that have outlived their kubelet. None of its steps blocks.
pub struct Stopper {
    grace: Duration,
    term_sent: Option<Instant>,
    /// The unmounts run side by side, so that one dead file server does not keep the other volumes from being synced.
    unmounts: BTreeMap<PathBuf, Unmount>,
    failures: BTreeMap<PathBuf, io::Error>,
}

impl Stopper {
    pub fn new(grace: Duration) -> Self {
        Self { grace, term_sent: None, unmounts: BTreeMap::new(), failures: BTreeMap::new() }
    }

    fn advance(&mut self, host: &Host) {
        if host.kubelet.is_some() {
            // A kubelet that has come back may start pods, and they are owed a grace period of their own.
            self.term_sent = None;
        } else if host.processes.is_empty() {
            self.unmount(&host.volumes);
        } else {
            self.stop(&host.processes);
        }
    }

    fn stop(&mut self, processes: &[Stat]) {
        // Where a pod shares its pids, `pause` is their init, and the kernel kills all the others when it exits.
        let workloads: Vec<_> = processes.iter().filter(|process| process.name != "pause").collect();
        match self.term_sent {
            None => {
                // A suspended process acts on TERM only once it is continued.
                for process in workloads {
                    send(process, &[libc::SIGTERM, libc::SIGCONT]);
                }
                self.term_sent = Some(Instant::now());
            }
            Some(sent) if sent.elapsed() < self.grace && !workloads.is_empty() => {}
            Some(_) => {
                for process in processes {
                    send(process, &[libc::SIGKILL]);
                }
            }
        }
    }

    fn unmount(&mut self, volumes: &[Mount]) {
        for volume in volumes.iter().filter(|volume| is_on_top(volume, volumes)) {
            if !self.unmounts.contains_key(&volume.point) {
                match Unmount::start(&volume.point) {
                    Ok(unmount) => {
                        self.unmounts.insert(volume.point.clone(), unmount);
                    }
                    Err(error) => {
                        self.failures.insert(volume.point.clone(), error);
                    }
                }
            }
        }
        self.unmounts.retain(|point, unmount| {
            let Some(result) = unmount.try_wait() else { return true };
            match result {
                Ok(()) => self.failures.remove(point),
                Err(error) => self.failures.insert(point.clone(), error),
            };
            false
        });
    }

    /// Returns why a volume is still there, if nothing else is.
    fn unmount_failure(mut self, host: &Host) -> Option<NotEmpty> {
        if host.kubelet.is_some() || !host.processes.is_empty() {
            return None;
        }
        host.volumes.iter().find_map(|Mount { point, .. }| match self.failures.remove(point) {
            Some(cause) => Some(NotEmpty::UnmountFailed { point: point.clone(), cause }),
            None if self.unmounts.contains_key(point) => Some(NotEmpty::UnmountUnfinished { point: point.clone() }),
            None => None,
        })
    }
}

fn send(process: &Stat, signals: &[i32]) {
    // The pid may have gone to another process since the host was looked at.
    if host::is_in_pod(process.pid) {
        for number in signals {
            let _ = signal::kill(process.pid, *number);
        }
    }
}

/// Returns whether nothing is mounted on or over a volume. The path of a hidden mount leads into the volume that hides
/// it, where a pod may have left a link to anywhere.
fn is_on_top(volume: &Mount, volumes: &[Mount]) -> bool {
    let parent = |mount: &&Mount| volumes.iter().find(|other| other.id == mount.parent && other.id != mount.id);
    let parents: Vec<u64> =
        std::iter::successors(Some(volume), parent).take(volumes.len()).map(|it| it.parent).collect();
    // A mount on some other parent is a copy that propagation made, and goes when its original does.
    let hides_it = |other: &Mount| {
        volume.is_below(&other.point) && parents.contains(&other.parent) && !parents.contains(&other.id)
    };
    !volumes.iter().any(|other| other.parent == volume.id || hides_it(other))
}
