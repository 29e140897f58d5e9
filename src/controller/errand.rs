//! Running a short command through the keeper, and getting back how it ended and what it said.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::{Controller, Daemon};
use crate::keeper::protocol::{Fate, Progress, Request, RunId, RunState, Spawn, StopPlan, Stream};
use crate::spec::Name;
use crate::sys::spawn::Program;
use crate::sys::{clock, memfd};

const MOST_OUTPUT: usize = 4096;

pub struct Errand {
    /// Its slot must have a `/`, which no process's name has. An id that has been run before is not run again:
    /// the answer is that of the first time, even if an earlier controller asked.
    pub id: RunId,
    pub program: Program,
    pub stdin: Vec<u8>,
    pub timeout: Duration,
    /// For a command in a container.
    pub pid_file: Option<PathBuf>,
}

pub struct Answer {
    pub fate: Fate,
    pub timed_out: bool,
    /// The beginning of its stdout and stderr.
    pub output: String,
}

/// The latest errand in a slot.
pub struct Slot {
    run: u64,
    /// How it ended, and after how long.
    end: watch::Sender<Option<(Fate, Duration)>>,
    /// Until someone reads it.
    output: Option<OwnedFd>,
}

pub fn is_errand(id: &RunId) -> bool {
    id.slot.contains('/')
}

/// An id that is new. The clock gives run numbers that rise from one controller to the next.
pub fn new_id(slot: &str) -> RunId {
    RunId { slot: slot.into(), run: clock::monotonic().as_nanos() as u64 }
}

/// Kills an errand, with its tree, whose answer is no longer wanted.
struct Leash<'a>(&'a Daemon, Option<RunId>);

impl Drop for Leash<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1.take() {
            let stop = Request::Stop { id, signal: libc::SIGKILL, group: true, deadline: Duration::ZERO };
            self.0.with(|controller| controller.ask(&stop));
        }
    }
}

impl Daemon {
    pub(super) async fn run_errand(&self, errand: Errand) -> io::Result<Answer> {
        let (id, timeout) = (errand.id.clone(), errand.timeout);
        let earlier = self.with(|it| Some(it.errands.get(&id.slot).filter(|slot| slot.run != id.run)?.end.subscribe()));
        if let Some(mut earlier) = earlier {
            let ended = tokio::time::timeout(timeout, earlier.wait_for(Option::is_some)).await;
            ended.map(drop).map_err(|_| io::Error::other("the one before it has not ended"))?;
        }
        let (mut end, output) = self.with(|controller| controller.send_errand(errand))?;
        let mut leash = Leash(self, Some(id));
        let mut output = output.map(pipe::Receiver::from_owned_fd).transpose()?;

        let (mut said, mut buffer) = (Vec::new(), vec![0; MOST_OUTPUT]);
        let (fate, length) = loop {
            tokio::select! {
                end = end.wait_for(Option::is_some) => break end.ok().and_then(|end| *end).ok_or(io::ErrorKind::Interrupted)?,
                Some(length) = async { output.as_mut()?.read(&mut buffer).await.ok().filter(|length| *length > 0) } => {
                    said.extend(buffer[..length].iter().take(MOST_OUTPUT - said.len()));
                }
            }
        };
        leash.1 = None;
        // The runtime may not have noticed yet that there is more.
        let more = output.and_then(|output| rustix::io::read(&output, &mut buffer[..MOST_OUTPUT - said.len()]).ok());
        said.extend(&buffer[..more.unwrap_or(0)]);
        let timed_out = fate == Fate::Signal(libc::SIGKILL) && length + Duration::from_millis(100) >= timeout;
        Ok(Answer { fate, timed_out, output: String::from_utf8_lossy(&said).trim().to_owned() })
    }
}

type Awaited = (watch::Receiver<Option<(Fate, Duration)>>, Option<OwnedFd>);

impl Controller {
    fn send_errand(&mut self, Errand { id, program, stdin, timeout, pid_file }: Errand) -> io::Result<Awaited> {
        if let Some(slot) = self.errands.get_mut(&id.slot).filter(|slot| slot.run == id.run) {
            return Ok((slot.end.subscribe(), slot.output.take()));
        }
        let (output, to_output) = pipe_with(PipeFlags::CLOEXEC)?;
        // The keeper has the read end too, so that a hook outlives a controller without SIGPIPE.
        let fds = vec![memfd::holding(&stdin)?, to_output, output.try_clone()?];
        let (end, awaited) = watch::channel(None);
        self.errands.insert(id.slot.clone(), Slot { run: id.run, end, output: None });
        let spawn = Spawn {
            id,
            program,
            stdio: [Stream::Given(0), Stream::Given(1), Stream::Given(1)],
            fds: fds.len(),
            last_resort: StopPlan { signal: libc::SIGKILL, group: true, grace: Duration::ZERO },
            deadline: Some(clock::monotonic() + timeout),
            oom: None,
            fence: None,
            pid_file,
        };
        self.keeper.send(&Request::Spawn(Box::new(spawn)), fds);
        Ok((awaited, Some(output)))
    }

    /// Picks up an earlier controller's errand. It has a deadline of its own, in case nobody asks for it again.
    pub(super) fn inherit_errand(&mut self, id: RunId, state: &RunState, output: Option<OwnedFd>) {
        self.errands.insert(id.slot.clone(), Slot { run: id.run, end: watch::Sender::new(None), output });
        self.hear_of_errand(id, state);
    }

    pub(super) fn hear_of_errand(&mut self, id: RunId, state: &RunState) {
        let Progress::Ended { at, end } = state.progress else { return };
        if let Some(slot) = self.errands.get(&id.slot).filter(|slot| slot.run == id.run) {
            slot.end.send_replace(Some((end, at - state.started)));
        }
        self.ask(&Request::Acknowledge(id));
    }

    /// For a process whose run numbers may start again.
    pub(super) fn forget_errands(&mut self, name: &Name) {
        // `0` is the character after `/`.
        let slots = Name::from(format!("{name}/"))..Name::from(format!("{name}0"));
        for (slot, _) in self.errands.extract_if(slots, |_, _| true).collect::<Vec<_>>() {
            self.cgroup_of("e", &slot).inspect(|cgroup| crate::sys::cgroup::remove(cgroup));
            self.ask(&Request::Forget(slot));
        }
    }
}
