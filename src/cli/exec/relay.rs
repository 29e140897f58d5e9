//! Copying between our streams and the command's. Each direction has a thread, since any of ours may block.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::SocketFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::control::exec::{End, receive_with};
use crate::sys::stdio::pty::Size;

const PIPEFUL: usize = 64 << 10;
/// No pipe holds more, so whatever follows is from something that the command has left running.
const MOST_AFTER_END: usize = 1 << 20;

pub struct Relay {
    terminal: Option<Terminal>,
    outputs: Vec<JoinHandle<io::Result<()>>>,
    /// Closing this tells the threads that the command has ended.
    running: Option<PipeWriter>,
    /// This pipe ends once all the output has been passed on.
    drained: PipeReader,
}

/// The command's terminal. Ours is raw for as long as this lives, so that Ctrl-C and the like reach that one as they are.
struct Terminal {
    master: OwnedFd,
    our_settings: Termios,
}

impl Relay {
    pub fn start(ends: BTreeMap<End, OwnedFd>) -> io::Result<Self> {
        let ((ended, running), (drained, draining)) = (io::pipe()?, io::pipe()?);
        let (mut terminal, mut input, mut sources) = (None, None, Vec::new());
        for (end, fd) in ends {
            match end {
                End::Stdin => input = Some(fd),
                End::Stdout => sources.push((fd, stdout())),
                End::Stderr => sources.push((fd, stderr())),
                End::Terminal => terminal = Some(Terminal::new(fd)?),
                // A runtime that was killed in time has sent nothing.
                End::ConsoleSocket => terminal = receive_master(&fd).map(Terminal::new).transpose()?,
            }
        }
        if let Some(Terminal { master, .. }) = &terminal {
            input = Some(master.try_clone()?);
            sources.push((master.try_clone()?, stdout()));
        }
        if let Some(input) = input {
            thread::Builder::new().spawn(move || copy_input(input))?;
        }
        let mut outputs = Vec::new();
        for (source, target) in sources {
            let (ended, draining) = (ended.try_clone()?, draining.try_clone()?);
            outputs.push(thread::Builder::new().spawn(move || {
                let _until_done = draining;
                copy_output(source, target, &ended)
            })?);
        }
        let relay = Self { terminal, outputs, running: Some(running), drained };
        relay.resize();
        Ok(relay)
    }

    /// Gives the command's terminal the size of ours.
    pub fn resize(&self) {
        if let Some((terminal, size)) = self.terminal.as_ref().zip(Size::of(stdin()).ok()) {
            let _ = size.set(terminal.master.as_fd());
        }
    }

    /// Has the last output passed on. Returns a descriptor that can be read once it has been.
    pub fn drain(&mut self) -> BorrowedFd<'_> {
        self.running = None;
        self.drained.as_fd()
    }

    /// Fails if output was lost.
    pub fn finish(self) -> io::Result<()> {
        self.outputs.into_iter().try_for_each(|output| output.join().unwrap_or(Err(ErrorKind::Other.into())))
    }
}

impl Terminal {
    fn new(master: OwnedFd) -> io::Result<Self> {
        let our_settings = tcgetattr(stdin())?;
        let mut raw = our_settings.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { master, our_settings })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.our_settings);
    }
}

/// The runtime has exited by now, so its connection and its message are waiting.
pub fn receive_master(listener: &OwnedFd) -> Option<OwnedFd> {
    ioctl_fionbio(listener, true).ok()?;
    let connection = rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok()?;
    let mut fds = Vec::new();
    receive_with(connection.as_fd(), &mut Vec::new(), &mut fds).ok()?;
    fds.pop()
}

/// The text that is in a pipe or a terminal now.
pub fn read_waiting(source: &OwnedFd) -> String {
    let mut buffer = [0; 4096];
    let length = ioctl_fionbio(source, true).and_then(|()| rustix::io::read(source, &mut buffer)).unwrap_or(0);
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

/// Returning closes the command's stdin.
fn copy_input(target: OwnedFd) {
    let mut buffer = vec![0; PIPEFUL];
    loop {
        match rustix::io::read(stdin(), &mut buffer[..]) {
            Ok(length @ 1..) if write_all(target.as_fd(), &buffer[..length]).is_ok() => {}
            Err(Errno::AGAIN | Errno::INTR) => wait_for(stdin(), PollFlags::IN),
            Ok(_) | Err(_) => return,
        }
    }
}

fn copy_output(source: OwnedFd, target: BorrowedFd<'_>, ended: &PipeReader) -> io::Result<()> {
    ioctl_fionbio(&source, true)?;
    let (mut buffer, mut after_end) = (vec![0; PIPEFUL], 0);
    while after_end < MOST_AFTER_END {
        let mut both = [PollFd::new(ended, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
        let _ = poll(&mut both, None);
        let has_ended = !both[0].revents().is_empty();
        let length = match rustix::io::read(&source, &mut buffer[..]) {
            Ok(length @ 1..) => length,
            Err(Errno::AGAIN) if !has_ended => continue,
            // A terminal ends with an error.
            Ok(0) | Err(_) => break,
        };
        after_end += if has_ended { length } else { 0 };
        match write_all(target, &buffer[..length]) {
            Ok(()) => {}
            // Closing the source gives the command the SIGPIPE that it would have had.
            Err(Errno::PIPE) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn write_all(target: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(target, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => wait_for(target, PollFlags::OUT),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn wait_for(fd: BorrowedFd<'_>, event: PollFlags) {
    let _ = poll(&mut [PollFd::new(&fd, event)], None);
}
