//! Runs' output pipes, made and closed at moments when no start is waiting for that.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use super::lookups::Owner;
use crate::keeper::protocol::{Descriptor, Descriptors};
use crate::logs::Logs;
use crate::policy::Start;
use crate::spec::Name;
use crate::sys::descriptors;
use crate::sys::files::mount::path_of;
use crate::sys::stdio::pty::{self, Size};

/// With more loops than this, the processors are busy whatever is done.
const MOST_HELD: usize = 32;
/// Some programs divide by the size of their terminal, so it has the usual one.
const TERMINAL_SIZE: Size = Size { rows: 24, columns: 80 };

#[derive(Default)]
pub struct Pipes {
    spare: Option<OutputPipes>,
    /// The write ends of runs in clean loops are held. With them open, an exit does not wake the thread that reads
    /// the logs just when the keeper needs the processor.
    held: BTreeMap<(Name, u64), [OwnedFd; 2]>,
}

/// Each pair is stdout and stderr.
struct OutputPipes {
    readers: [OwnedFd; 2],
    writers: [OwnedFd; 2],
    for_keeper: Descriptors,
}

impl OutputPipes {
    fn new() -> io::Result<Self> {
        Self::of([pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?])
    }

    /// With one terminal for each stream, the log can still tell them apart.
    fn terminals() -> io::Result<Self> {
        Self::of([pty::for_output(TERMINAL_SIZE)?, pty::for_output(TERMINAL_SIZE)?])
    }

    fn of([(stdout_reader, stdout), (stderr_reader, stderr)]: [(OwnedFd, OwnedFd); 2]) -> io::Result<Self> {
        descriptors::check_outside_reserve(&stderr)?;
        rustix::fs::fcntl_setfl(&stdout_reader, OFlags::NONBLOCK)?;
        rustix::fs::fcntl_setfl(&stderr_reader, OFlags::NONBLOCK)?;
        let for_keeper = Descriptors::from([
            (Descriptor::Stdout, stdout.try_clone()?),
            (Descriptor::Stderr, stderr.try_clone()?),
            (Descriptor::StdoutReader, stdout_reader.try_clone()?),
            (Descriptor::StderrReader, stderr_reader.try_clone()?),
        ]);
        Ok(Self { readers: [stdout_reader, stderr_reader], writers: [stdout, stderr], for_keeper })
    }
}

impl Pipes {
    /// Has a run's output logged, and returns the descriptors that go with its spawn.
    pub fn capture(&mut self, start: &Start, owner: Option<Owner>, logs: &mut Logs) -> io::Result<Descriptors> {
        let OutputPipes { readers, writers, for_keeper } = if start.spec.exec.tty {
            OutputPipes::terminals()?
        } else {
            self.spare.take().map_or_else(OutputPipes::new, Ok)?
        };
        if let Some(Owner { uid, gid }) = owner {
            for pipe in &writers {
                // Opening `/dev/stderr` opens the pipe again, which only its owner may do. Plain writes work either way.
                let _ = std::os::unix::fs::fchown(pipe, Some(uid), Some(gid));
            }
        }
        logs.open(&start.name, start.run, &start.spec.log, readers)?;
        if start.at_once && self.held.len() < MOST_HELD {
            self.held.insert((start.name.clone(), start.run), writers);
        }
        Ok(for_keeper)
    }

    /// Closes what is held for a process's runs before this one.
    pub fn release_before(&mut self, name: &Name, run: u64) {
        self.held.retain(|(holder, earlier), _| holder != name || *earlier >= run);
    }

    pub fn make_spare(&mut self) {
        if self.spare.is_none() {
            self.spare = OutputPipes::new().ok();
        }
    }
}

/// Makes a pipe that is open both to read and to write. The run is then its own writer, so its stdin never ends,
/// whatever becomes of the daemon.
pub fn open_stdin(owner: Option<Owner>) -> io::Result<OwnedFd> {
    let (reader, _writer) = pipe_with(PipeFlags::CLOEXEC)?;
    let pipe = rustix::fs::open(path_of(&reader), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    descriptors::check_outside_reserve(&pipe)?;
    if let Some(Owner { uid, gid }) = owner {
        // Only opening `/dev/stdin` again depends on this.
        let _ = std::os::unix::fs::fchown(&pipe, Some(uid), Some(gid));
    }
    Ok(pipe)
}
