//! Running a program for its output, within a time limit.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{procfs, signal};
use crate::sys::Pid;

const LARGEST_OUTPUT: usize = 1 << 20;
/// A program that has closed its stdout is about to exit, and is asked after this often.
const EXIT_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Stdin {
    /// The program stays in our process group, since no other may read our terminal.
    Terminal,
    Null,
}

/// Returns how a program ended, and its stdout. One that takes too long or prints too much is killed with its
/// descendants. The program itself is also killed if we die first.
pub fn output(mut command: Command, stdin: Stdin, limit: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    if stdin == Stdin::Null {
        command.stdin(Stdio::null()).process_group(0);
    }
    // SAFETY: the closure makes one system call, and so needs no lock that another thread may have held.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let result = await_output(&mut child, Instant::now() + limit);
    if result.is_err() {
        // The child has not been reaped, so its pid and its group are still its own.
        let pid = child.id() as Pid;
        let processes = if procfs::is_ours() { procfs::all() } else { Vec::new() };
        for member in procfs::ChildrenByParent::new(&processes).with_descendants(vec![pid]) {
            signal::kill(member, libc::SIGKILL);
        }
        signal::kill_group(pid, libc::SIGKILL);
        child.kill()?;
        child.wait()?;
    }
    result
}

fn await_output(child: &mut Child, deadline: Instant) -> io::Result<(ExitStatus, Vec<u8>)> {
    let time_left = || deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut);
    let mut stdout = child.stdout.take().ok_or(Errno::BADF)?;
    let (mut output, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        match poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Timespec::try_from(time_left()?).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => continue,
            result => result?,
        };
        match stdout.read(&mut buffer)? {
            0 => break,
            length if output.len() + length > LARGEST_OUTPUT => return Err(io::Error::other("it prints over 1 MiB")),
            length => output.extend(&buffer[..length]),
        }
    }
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((status, output));
        }
        std::thread::sleep(time_left()?.min(EXIT_INTERVAL));
    }
}
