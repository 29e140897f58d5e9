//! Running a short command of dacapo's own through the keeper, and getting back how it ended and what it said.

use std::io;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::{Controller, Daemon};
use crate::keeper::protocol::{Fate, Progress, Request, RunId, RunState, Spawn, StopPlan, Stream};
use crate::sys::spawn::Program;
use crate::sys::{clock, memfd};

const MOST_OUTPUT: usize = 4096;

pub struct Errand {
    /// It must have a `/`, which no process's name has.
    pub slot: String,
    pub program: Program,
    pub stdin: Vec<u8>,
    pub timeout: Duration,
}

pub struct Answer {
    pub fate: Fate,
    pub timed_out: bool,
    /// The beginning of its stdout and stderr.
    pub output: String,
}

pub fn is_errand(id: &RunId) -> bool {
    id.slot.contains('/')
}

impl Daemon {
    pub(super) async fn run_errand(&self, errand: Errand) -> io::Result<Answer> {
        let (output, to_output) = pipe_with(PipeFlags::CLOEXEC)?;
        let mut output = pipe::Receiver::from_owned_fd(output)?;
        let now = clock::monotonic();
        let deadline = now + errand.timeout;
        // The clock gives run numbers that rise from one controller to the next.
        let id = RunId { slot: errand.slot.into(), run: now.as_nanos() as u64 };
        let spawn = Spawn {
            id: id.clone(),
            program: errand.program,
            stdio: [Stream::Given(0), Stream::Given(1), Stream::Given(1)],
            fds: 2,
            last_resort: StopPlan { signal: libc::SIGKILL, group: true, grace: Duration::ZERO },
            deadline: Some(deadline),
        };
        let fds = vec![memfd::holding(&errand.stdin)?, to_output];
        let (ended, mut end) = oneshot::channel();
        self.with(|controller| {
            if controller.errands.contains_key(&id.slot) {
                return Err(io::Error::other("the one before it has not ended"));
            }
            controller.errands.insert(id.slot.clone(), Some(ended));
            controller.keeper.send(&Request::Spawn(Box::new(spawn)), fds);
            Ok(())
        })?;

        let (mut said, mut buffer, mut is_open) = (Vec::new(), vec![0; MOST_OUTPUT], true);
        let (fate, at) = loop {
            tokio::select! {
                end = &mut end => break end.map_err(|_| io::Error::other("it outlived SIGKILL"))?,
                length = output.read(&mut buffer), if is_open => {
                    let length = length?;
                    is_open = length > 0;
                    said.extend(buffer[..length].iter().take(MOST_OUTPUT - said.len()));
                }
            }
        };
        // The runtime may not have noticed yet that there is more.
        let length = rustix::io::read(&output, &mut buffer[..MOST_OUTPUT - said.len()]).unwrap_or(0);
        said.extend(&buffer[..length]);
        Ok(Answer { fate, timed_out: at >= deadline, output: String::from_utf8_lossy(&said).trim().to_owned() })
    }
}

impl Controller {
    pub(super) fn hear_of_errand(&mut self, id: RunId, state: &RunState) {
        match state.progress {
            Progress::Spawning | Progress::Executed { .. } => drop(self.errands.entry(id.slot).or_default()),
            Progress::Unkillable => drop(self.errands.insert(id.slot, None)),
            Progress::Ended { at, end } => {
                if let Some(waiter) = self.errands.remove(&id.slot).flatten() {
                    let _ = waiter.send((end, at));
                }
                self.ask(&Request::Forget(id.slot.clone()));
                self.ask(&Request::Acknowledge(id));
            }
        }
    }
}
