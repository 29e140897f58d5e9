//! Reading a run's pid file for the keeper, while it is not known which process is the main one.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::sd_notify::NotifySocket;
use crate::controller::launch::Helpers;
use crate::keeper::protocol::{Request, RunId};
use crate::policy::CheckResult;
use crate::safe_path::Place;
use crate::sys::{Pid, describe};

/// The gaps between readings double from the first length to the second.
const FIRST_GAP: Duration = Duration::from_millis(2);
const LONGEST_GAP: Duration = Duration::from_millis(100);
const READ_PATIENCE: Duration = Duration::from_secs(5);
/// With no `startup_timeout`, the file must name a process this long after the command's start, or after its exit.
const LIMIT_AFTER_START: Duration = Duration::from_secs(90);
const LIMIT_AFTER_EXIT: Duration = Duration::from_secs(10);
/// Pids repeat from one boot to the next, so a file that is older than the run is passed over. That lasts only until the
/// run is this old, since a file's time may be wrong.
const DISTRUST_OF_OLD_FILES: Duration = Duration::from_secs(5);
/// Some file systems keep times only to the second.
const TIME_STAMP_SLACK: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 4096;

pub struct MainSearch<'a> {
    pub id: RunId,
    pub started: Instant,
    pub pid_file: Option<&'a Path>,
    pub notify_socket: Option<&'a NotifySocket>,
    pub helpers: &'a Helpers,
}

impl MainSearch<'_> {
    /// Goes on until it is dropped. `after` is the main process that has ended, if one has.
    pub async fn run(&self, after: Option<Pid>, report: impl Fn(CheckResult)) {
        let (began, mut gap) = (Instant::now(), FIRST_GAP);
        let limit = if after.is_some() { began + LIMIT_AFTER_EXIT } else { self.started + LIMIT_AFTER_START };
        loop {
            let is_overdue = Instant::now() >= limit;
            // The keeper must not give up on a successor while a message may name one, or for our own want of means.
            let may_be_unheard = self.notify_socket.is_some_and(NotifySocket::has_unread);
            let reading = self.read().await;
            let is_unsure = may_be_unheard || reading.as_ref().is_some_and(|it| it.as_ref().is_err_and(is_own_trouble));
            let pid = reading.as_ref().and_then(|reading| reading.as_ref().ok().copied());
            let after = after.filter(|_| !is_unsure || began.elapsed() > READ_PATIENCE);
            self.helpers.keeper().send(Request::NameMain { id: self.id.clone(), pid, after });
            // If the keeper has taken the pid, the core has heard so by the time of this answer.
            self.helpers.keeper().ping().await;
            if let Some((path, reading)) = self.pid_file.zip(reading) {
                let path = path.display();
                let cause = match reading {
                    Ok(pid) => format!("its pid_file {path} names {pid}, which is no live process of this run"),
                    Err(error) => format!("cannot read its pid_file {path}: {}", describe(&error)),
                };
                report(CheckResult::NoMainPid { cause, is_overdue });
            }
            sleep(gap).await;
            gap = (gap * 2).min(LONGEST_GAP);
        }
    }

    async fn read(&self) -> Option<io::Result<Pid>> {
        let (path, started) = (self.pid_file?.to_owned(), self.started.into_std());
        let queue = self.helpers.queue_for(format!("the pid file {}", path.display()));
        let answer = queue.run(READ_PATIENCE, move || read(&path, started)).await;
        Some(answer.unwrap_or_else(|cause| Err(io::Error::new(io::ErrorKind::TimedOut, cause))))
    }
}

fn read(path: &Path, run_started: std::time::Instant) -> io::Result<Pid> {
    let (file, mut bytes) = (Place::find(path)?.open_regular()?, Vec::new());
    let (file_age, run_age) = (file.metadata()?.modified()?.elapsed().unwrap_or_default(), run_started.elapsed());
    if run_age < DISTRUST_OF_OLD_FILES && file_age > run_age + TIME_STAMP_SLACK {
        return Err(io::Error::other("it is older than this run"));
    }
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    // PostgreSQL's file has further lines.
    let text = String::from_utf8_lossy(&bytes);
    let pid = text.trim_start_matches('\u{feff}').split_whitespace().next().and_then(|word| word.parse().ok());
    pid.ok_or_else(|| io::Error::other("it does not begin with a pid"))
}

fn is_own_trouble(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::TimedOut
        || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}
