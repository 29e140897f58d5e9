//! Finding the paths in a config that an earlier release may have followed, and that this one refuses.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::config::env_file;
use crate::container::pin_mount;
use crate::safe_path::{self, Access, Place};
use crate::spec::{ProcessSpec, Spec, Volume};

/// All the paths together get this long, which is well within the time that a daemon gives the new binary.
const PATIENCE: Duration = Duration::from_secs(5);
/// A path gets this long before the next is begun beside it, so that a dead mount hides no other path.
const HEAD_START: Duration = Duration::from_millis(10);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    EnvFile,
    Log { key: &'static str },
    Rootfs,
    Mount { read_only: bool },
}

/// Returns a line for each refusal. A path that is missing or does not answer is no worse for an upgrade, and has none.
pub fn find(specs: &[Spec]) -> io::Result<Vec<String>> {
    let processes = specs.iter().flat_map(|spec| spec.processes.values());
    let paths: BTreeSet<_> = processes.flat_map(|process| paths_of(process)).collect();
    answers_within(PATIENCE, paths.into_iter().map(|(used_as, path)| move || refusal(used_as, path)))
}

fn paths_of(process: &ProcessSpec) -> Vec<(Use, PathBuf)> {
    let env_files = process.exec.env_file.iter().map(|path| env_file::optional(path).unwrap_or(path));
    let mut paths: Vec<_> = env_files.map(|path| (Use::EnvFile, path.to_owned())).collect();
    paths.extend(process.log.paths().map(|(key, path)| (Use::Log { key }, path.to_owned())));
    if let Some(container) = &process.exec.container {
        paths.extend(container.rootfs.clone().map(|path| (Use::Rootfs, path)));
        for mount in &container.mounts {
            if let Volume::Host(path) = &mount.source {
                paths.push((Use::Mount { read_only: mount.read_only }, path.clone()));
            }
        }
    }
    paths
}

/// Nothing is opened, since reading a FIFO would take what was meant for a start.
fn refusal(used_as: Use, path: PathBuf) -> Option<String> {
    let check_may_read = || Place::find(&path)?.pin(Access::Read).map(drop);
    let (action, result) = match used_as {
        Use::EnvFile => ("read env_file", check_may_read()),
        Use::Log { key } => (&*format!("write {key}"), safe_path::check_may_append(&path)),
        Use::Rootfs => ("use rootfs", check_may_read()),
        Use::Mount { read_only } => {
            ("mount", Place::find(&path).and_then(|place| pin_mount(&place, read_only).map(drop)))
        }
    };
    result.err().filter(safe_path::is_refusal).map(|error| format!("cannot {action} {}: {error}", path.display()))
}

/// Runs each job in a thread, and leaves behind those that hang.
fn answers_within(
    patience: Duration,
    jobs: impl Iterator<Item = impl FnOnce() -> Option<String> + Send + 'static>,
) -> io::Result<Vec<String>> {
    let (deadline, (sender, receiver), mut answers) = (Instant::now() + patience, mpsc::channel(), Vec::new());
    for job in jobs.take_while(|_| Instant::now() < deadline) {
        let sender = sender.clone();
        std::thread::Builder::new().spawn(move || sender.send(job()))?;
        answers.extend(receiver.recv_timeout(HEAD_START).ok().flatten());
    }
    drop(sender);
    while let Ok(answer) = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        answers.extend(answer);
    }
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_hangs_neither_holds_up_the_check_nor_hides_another() {
        let job = |hangs: bool| {
            move || {
                if hangs {
                    std::thread::sleep(Duration::MAX);
                }
                Some("refused".to_owned())
            }
        };
        assert_eq!(answers_within(PATIENCE, [true, false, true].into_iter().map(job)).unwrap(), ["refused"]);
    }
}
