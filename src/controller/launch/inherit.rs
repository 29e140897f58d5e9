//! The streams of a run with `log.to = "inherit"`.
//!
//! Opening `/dev/stdout` opens the stream again, which takes permission, and cannot be done with a socket at all. Our
//! streams are not ours to give away, so a user who could not open one gets a stand-in for it. So does every
//! container, because a runtime gives its streams to the container's user.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, fstat};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::isatty;

use super::lookups::Owner;
use crate::keeper::protocol::{self, Descriptor, Descriptors};
use crate::logs::line::Stream;
use crate::logs::relay::{Relays, own_stream};
use crate::safe_path::FileId;
use crate::spec::Name;
use crate::sys::descriptors;
use crate::sys::stdio::pty;

/// A process's runs share their pipes, so their output stays in order, and a reader that is slow holds up a loop too.
#[derive(Default)]
pub struct StandIns(BTreeMap<(Name, Descriptor), StandIn>);

struct StandIn {
    uid: u32,
    reader: OwnedFd,
    writer: OwnedFd,
}

/// The session that a run is in, which says whether our terminal is its own too.
#[derive(Clone, Copy, PartialEq)]
pub enum Session {
    Ours,
    New,
    /// A container's session is new too.
    Container,
}

impl StandIns {
    /// Returns a run's stdout and stderr, and the descriptors that go with its spawn.
    pub fn streams(
        &mut self,
        name: &Name,
        owner: Option<Owner>,
        session: Session,
        relays: &mut Relays,
    ) -> io::Result<([protocol::Stream; 2], Descriptors)> {
        let mut given = Descriptors::new();
        let is_container = session == Session::Container;
        let owner = owner.or(is_container.then_some(Owner { uid: 0, gid: 0 }));
        let Some(owner) = owner else { return Ok(([protocol::Stream::Inherit; 2], given)) };
        let mut choose = |stream| {
            let (ours, (writer, reader)) = (own_stream(stream), descriptors_of(stream));
            if (may_open(ours, owner) && !is_container) || has_no_reader(ours) {
                return io::Result::Ok(protocol::Stream::Inherit);
            }
            if let Some(terminal) = (session == Session::Ours).then(|| pty::as_dev_tty(ours)).flatten() {
                given.insert(writer, terminal);
            } else {
                let stand_in = self.find_or_make(name, stream, owner, relays)?;
                given.extend([(writer, stand_in.writer.try_clone()?), (reader, stand_in.reader.try_clone()?)]);
            }
            Ok(protocol::Stream::Given(writer))
        };
        let stdout = choose(Stream::Stdout)?;
        // Only one pipe for both keeps the order that `2>&1` asks for.
        let stderr = if are_ours_the_same() { stdout } else { choose(Stream::Stderr)? };

        // The keeper hands readers on as a pair, so one that is missing is made up by a pipe that has ended.
        let readers = [Descriptor::StdoutReader, Descriptor::StderrReader];
        if let [missing] = readers.into_iter().filter(|it| !given.contains_key(it)).collect::<Vec<_>>()[..] {
            given.insert(missing, pipe_with(PipeFlags::CLOEXEC)?.0);
        }
        Ok(([stdout, stderr], given))
    }

    pub fn forget(&mut self, name: &Name) {
        for writer in [Descriptor::Stdout, Descriptor::Stderr] {
            self.0.remove(&(name.clone(), writer));
        }
    }

    fn find_or_make(&mut self, name: &Name, stream: Stream, owner: Owner, relays: &mut Relays) -> io::Result<&StandIn> {
        let key = (name.clone(), descriptors_of(stream).0);
        if self.0.get(&key).is_none_or(|found| found.uid != owner.uid) {
            let ours = own_stream(stream);
            let terminal = isatty(ours).then(|| pty::like(ours).ok()).flatten();
            let (reader, writer) = terminal.map_or_else(|| pipe_with(PipeFlags::CLOEXEC), Ok)?;
            descriptors::check_outside_reserve(&writer)?;
            rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
            // Plain writes work even if the change of owner is refused.
            let _ = std::os::unix::fs::fchown(&writer, Some(owner.uid), Some(owner.gid));
            relays.add(name, stream, reader.try_clone()?)?;
            self.0.insert(key.clone(), StandIn { uid: owner.uid, reader, writer });
        }
        Ok(&self.0[&key])
    }
}

fn descriptors_of(stream: Stream) -> (Descriptor, Descriptor) {
    match stream {
        Stream::Stdout => (Descriptor::Stdout, Descriptor::StdoutReader),
        Stream::Stderr => (Descriptor::Stderr, Descriptor::StderrReader),
    }
}

fn may_open(stream: BorrowedFd<'_>, Owner { uid, gid }: Owner) -> bool {
    let Ok(found) = fstat(stream) else { return true };
    let bit = if found.st_uid == uid {
        0o200
    } else if found.st_gid == gid {
        0o020
    } else {
        0o002
    };
    FileType::from_raw_mode(found.st_mode) != FileType::Socket && (uid == 0 || found.st_mode & bit != 0)
}

/// A stream with no reader is inherited, so that writing to it fails as it should.
fn has_no_reader(stream: BorrowedFd<'_>) -> bool {
    matches!(poll(&mut [PollFd::new(&stream, PollFlags::empty())], Some(&Timespec::default())), Ok(1..))
}

fn are_ours_the_same() -> bool {
    let identity = |stream| FileId::of(own_stream(stream));
    identity(Stream::Stdout) == identity(Stream::Stderr)
}
