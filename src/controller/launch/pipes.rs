//! The pipes and terminals that are a run's standard streams.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use super::lookups::Owner;
use crate::keeper::protocol::{Descriptor, Descriptors};
use crate::sys::descriptors;
use crate::sys::files::mount::path_of;
use crate::sys::stdio::pty::{self, Size};

/// Some programs divide by the size of their terminal, so it has the usual one.
const TERMINAL_SIZE: Size = Size { rows: 24, columns: 80 };

pub struct OutputPipes {
    /// The logs read stdout and stderr from these.
    pub readers: [OwnedFd; 2],
    pub for_keeper: Descriptors,
}

impl OutputPipes {
    pub fn new(owner: Option<Owner>) -> io::Result<Self> {
        Self::of([pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?], owner)
    }

    /// With one terminal for each stream, the log can still tell them apart.
    pub fn terminals(owner: Option<Owner>) -> io::Result<Self> {
        Self::of([pty::for_output(TERMINAL_SIZE)?, pty::for_output(TERMINAL_SIZE)?], owner)
    }

    fn of(pairs: [(OwnedFd, OwnedFd); 2], owner: Option<Owner>) -> io::Result<Self> {
        for (reader, writer) in &pairs {
            descriptors::check_outside_reserve(writer)?;
            rustix::fs::fcntl_setfl(reader, OFlags::NONBLOCK)?;
            if let Some(Owner { uid, gid }) = owner {
                // Opening `/dev/stderr` opens the pipe again, which only its owner may do. Plain writes work either way.
                let _ = std::os::unix::fs::fchown(writer, Some(uid), Some(gid));
            }
        }
        let [(stdout_reader, stdout), (stderr_reader, stderr)] = pairs;
        let for_keeper = Descriptors::from([
            (Descriptor::Stdout, stdout),
            (Descriptor::Stderr, stderr),
            (Descriptor::StdoutReader, stdout_reader.try_clone()?),
            (Descriptor::StderrReader, stderr_reader.try_clone()?),
        ]);
        Ok(Self { readers: [stdout_reader, stderr_reader], for_keeper })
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
