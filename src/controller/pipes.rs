//! Runs' output pipes, made and closed at moments when no start is waiting for that.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::pipe::{PipeFlags, pipe_with};

use super::Controller;
use crate::keeper::protocol::RunId;
use crate::policy::Start;

/// With more loops than this, the processors are busy whatever is done.
const MOST_HELD: usize = 32;

#[derive(Default)]
pub struct Pipes {
    spare: Option<Set>,
    /// The write ends of the runs in clean loops. With these open, an exit does not wake the thread that reads the
    /// logs just when the keeper needs the processor.
    held: BTreeMap<RunId, [OwnedFd; 2]>,
}

/// Each pair is stdout and stderr.
struct Set {
    read: [OwnedFd; 2],
    write: [OwnedFd; 2],
    /// The write ends, and then the read ends.
    for_keeper: Vec<OwnedFd>,
}

impl Set {
    fn new() -> io::Result<Self> {
        let ((stdout, to_stdout), (stderr, to_stderr)) =
            (pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?);
        let (read, write) = ([stdout, stderr], [to_stdout, to_stderr]);
        read.iter().try_for_each(|pipe| rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK))?;
        Ok(Self {
            for_keeper: write.iter().chain(&read).map(OwnedFd::try_clone).collect::<io::Result<_>>()?,
            read,
            write,
        })
    }
}

impl Pipes {
    /// The keeper has told of this run, so those before it are over; or all are, if its process `is_at_rest`.
    pub fn tend(&mut self, id: &RunId, has_ended: bool, is_at_rest: bool) {
        let run = |run| RunId { slot: id.slot.clone(), run };
        self.held.extract_if(run(0)..run(if is_at_rest { u64::MAX } else { id.run }), |_, _| true).for_each(drop);
        if !has_ended && self.spare.is_none() {
            self.spare = Set::new().ok();
        }
    }
}

impl Controller {
    /// Returns the write ends of a run's pipes, and then copies of their read ends for the keeper to keep.
    pub(super) fn capture(&mut self, start: &Start, owner: Option<(u32, u32)>) -> io::Result<Vec<OwnedFd>> {
        let Set { read, write, for_keeper } = self.pipes.spare.take().map_or_else(Set::new, Ok)?;
        // Opening `/dev/stderr` opens the pipe again, which only its owner may do.
        if let Some((uid, gid)) = owner {
            write.iter().for_each(|pipe| drop(std::os::unix::fs::fchown(pipe, Some(uid), Some(gid))));
        }
        self.logs.open(&start.name, start.run, &start.spec.log, read)?;
        if start.at_once && self.pipes.held.len() < MOST_HELD {
            self.pipes.held.insert(RunId { slot: start.name.clone(), run: start.run }, write);
        }
        Ok(for_keeper)
    }
}
