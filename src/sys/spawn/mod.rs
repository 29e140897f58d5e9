//! Starting a program in a clean state.
//!
//! Everything is prepared before the child exists. The child makes only system calls, and reports a failure
//! as a step and an errno over a pipe that a successful `exec` closes.

mod clone;
mod confinement;
mod landlock;
mod mounts;
mod syscall;

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::ptr;

use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

use super::Pid;
pub use clone::DescriptorTable;
use clone::clone3;
pub use confinement::{CapabilityChanges, Confinement, FileRules, bounding_set};
pub use landlock::has_landlock;
pub use mounts::{Mount, Mounts, Source, try_mounting};

/// The child sends this in place of a step once it has a table of descriptors of its own.
const UNSHARED: u8 = u8::MAX;
/// Sockets follow the standard streams.
const FIRST_SOCKET: RawFd = 3;
const LISTEN_PID: &str = "LISTEN_PID=";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The paths are tried in order. The child does the looking, so that a dead mount hangs only the child.
    pub paths: Vec<CString>,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    /// The child adds `LISTEN_PID` to its variables, since only it knows its pid in time.
    pub sets_listen_pid: bool,
    pub dir: Option<CString>,
    /// Without a new session the child stays in our process group, and so shares our terminal.
    pub new_session: bool,
    /// Stdin is a terminal, which becomes the controlling one of the new session.
    pub takes_terminal: bool,
    pub credentials: Option<Credentials>,
    pub umask: Option<u32>,
    pub nice: Option<i32>,
    /// The key is a resource's number, and the value is its soft and its hard limit, as `prlimit` takes them.
    pub rlimits: BTreeMap<u32, [u64; 2]>,
    /// The child starts in this v2 cgroup, which is made if need be.
    pub cgroup: Option<PathBuf>,
    /// The child also joins the cgroups that have these `cgroup.procs` files.
    pub limited_by: Vec<CString>,
    pub confinement: Confinement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpawnStep {
    Fork,
    Cgroup,
    /// This step includes confinement, because an older release could not read a new step in the hand-over record.
    Session,
    Stdio,
    Rlimit,
    Nice,
    Credentials,
    Dir,
    Exec,
    /// The program was a container runtime, which ended without leaving a process behind.
    Runtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnError {
    pub step: SpawnStep,
    pub errno: i32,
}

impl SpawnError {
    fn at(step: SpawnStep, error: impl Into<io::Error>) -> Self {
        Self { step, errno: error.into().raw_os_error().unwrap_or(libc::EIO) }
    }
}

/// A child that may not have reached its `exec`. Its descriptor becomes readable when it has, or has failed.
pub struct Launch {
    report: OwnedFd,
    failure: Option<SpawnError>,
    /// The child needs these descriptors open for as long as it shares our table.
    lent: Vec<OwnedFd>,
}

/// All that the child reads.
struct ExecPlan {
    program: Program,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    stdio: [Option<RawFd>; 3],
    /// These and `report` lie above the numbers that the sockets are to have.
    sockets: Vec<RawFd>,
    report: RawFd,
    shares_descriptors: bool,
    trees: Vec<Option<OwnedFd>>,
}

/// Starts `program` with the given standard streams, where `None` inherits ours, and with the sockets from descriptor 3
/// on. All signals must be blocked.
pub fn spawn(
    mut program: Program,
    stdio: [Option<BorrowedFd<'_>>; 3],
    sockets: &[BorrowedFd<'_>],
    table: DescriptorTable,
) -> Result<(Pid, Launch), SpawnError> {
    let shares_descriptors = table == DescriptorTable::Shared;
    let (report, mut report_to) =
        pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map_err(|error| SpawnError::at(SpawnStep::Fork, error))?;
    let above_sockets = FIRST_SOCKET + sockets.len() as RawFd;
    let raise = |fd: BorrowedFd<'_>| {
        rustix::io::fcntl_dupfd_cloexec(fd, above_sockets).map_err(|error| SpawnError::at(SpawnStep::Stdio, error))
    };
    if report_to.as_raw_fd() < above_sockets {
        report_to = raise(report_to.as_fd())?;
    }
    let sockets = sockets.iter().copied().map(raise).collect::<Result<Vec<_>, _>>()?;
    if program.sets_listen_pid {
        // The child points the last variable at its own text.
        program.env.retain(|variable| !variable.as_bytes().starts_with(LISTEN_PID.as_bytes()));
        program.env.push(CString::default());
    }
    let cgroup = program
        .cgroup
        .as_ref()
        .map(open_cgroup)
        .transpose()
        .map_err(|error| SpawnError::at(SpawnStep::Cgroup, error))?;
    let mut lent = Vec::new();
    let mut lend = |fd: BorrowedFd<'_>| {
        if !shares_descriptors {
            return Ok(fd.as_raw_fd());
        }
        let copy = fd.try_clone_to_owned().map_err(|error| SpawnError::at(SpawnStep::Stdio, error))?;
        Ok(lent.push_mut(copy).as_raw_fd())
    };
    let [stdin, stdout, stderr] = stdio.map(|fd| fd.map(&mut lend).transpose());
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let mut plan = ExecPlan {
        argv: pointers(&program.argv),
        env: pointers(&program.env),
        trees: program.confinement.room_for_trees(),
        program,
        stdio: [stdin?, stdout?, stderr?],
        sockets: sockets.iter().map(AsRawFd::as_raw_fd).collect(),
        shares_descriptors,
        report: report_to.as_raw_fd(),
    };
    // SAFETY: the child goes straight to `become_program_or_exit`, which only makes system calls, and first of all
    // gets a table of descriptors of its own.
    let forked = match unsafe { clone3(cgroup.as_ref().map(AsFd::as_fd), table) } {
        // An old kernel has no `clone3`, and many seccomp profiles refuse it.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::E2BIG)) => {
            // SAFETY: the same holds for this child.
            unsafe { fork(&mut plan) }
        }
        result => result,
    };
    let Some(pid) = forked.map_err(|error| SpawnError::at(SpawnStep::Fork, error))? else {
        become_program_or_exit(&mut plan)
    };
    lent.extend(sockets.into_iter().chain([report_to]).filter(|_| plan.shares_descriptors));
    Ok((pid, Launch { report, failure: None, lent }))
}

fn open_cgroup(path: &PathBuf) -> io::Result<OwnedFd> {
    let open = || rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    open().or_else(|_| std::fs::create_dir_all(path).and_then(|()| Ok(open()?)))
}

/// Without `clone3`, the child has to join its cgroup by itself.
///
/// # Safety
/// The child may only make system calls until it executes or exits.
unsafe fn fork(plan: &mut ExecPlan) -> io::Result<Option<Pid>> {
    plan.shares_descriptors = false;
    if let Some(cgroup) = &plan.program.cgroup {
        plan.program.limited_by.push(crate::sys::cgroup::procs_file(cgroup)?);
    }
    // SAFETY: the caller vouches for what the child does.
    unsafe { super::process::own::fork_unchecked() }
}

impl Launch {
    /// Goes on watching a child that the program before us started.
    pub fn resume(report: OwnedFd, failure: Option<SpawnError>) -> Self {
        Self { report, failure, lent: Vec::new() }
    }

    /// The child is dead, and may have died before it could say that it needs the lent descriptors no more.
    pub fn take_back_descriptors(&mut self) {
        self.lent.clear();
    }

    /// A failure that has been read from the pipe already.
    pub fn failure(&self) -> Option<SpawnError> {
        self.failure
    }

    /// How the launch went, once that is known.
    pub fn outcome(&mut self) -> Option<Result<(), SpawnError>> {
        let mut bytes = [0; 8];
        match rustix::io::read(&self.report, &mut bytes) {
            Ok(0) => return Some(self.failure.map_or(Ok(()), Err)),
            Ok(_) if bytes[0] == UNSHARED => {
                self.lent.clear();
                return self.outcome();
            }
            Ok(_) => {
                use SpawnStep::*;
                let [step, _, _, _, errno @ ..] = bytes;
                let step =
                    [Cgroup, Session, Stdio, Rlimit, Nice, Credentials, Dir].into_iter().find(|s| *s as u8 == step);
                self.failure = Some(SpawnError { step: step.unwrap_or(Exec), errno: i32::from_ne_bytes(errno) });
            }
            Err(_) => {}
        }
        self.failure.map(Err)
    }
}

impl AsFd for Launch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.report.as_fd()
    }
}

fn become_program_or_exit(plan: &mut ExecPlan) -> ! {
    // Formatting a number into a buffer takes no lock and no memory. The buffer's last bytes stay zero.
    let mut listen_pid = [0_u8; 32];
    if plan.program.sets_listen_pid {
        let _ = write!(&mut listen_pid[..], "{LISTEN_PID}{}", rustix::process::getpid().as_raw_pid());
        plan.env[plan.program.env.len() - 1] = listen_pid.as_ptr().cast();
    }
    let Err(SpawnError { step, errno }) = become_program(plan);
    let [a, b, c, d] = errno.to_ne_bytes();
    let bytes = [step as u8, 0, 0, 0, a, b, c, d];
    // SAFETY: the write is given a live buffer and its length, and `_exit` runs none of the parent's clean-up.
    unsafe {
        libc::write(plan.report, bytes.as_ptr().cast(), bytes.len());
        libc::_exit(128)
    }
}

fn become_program(plan: &mut ExecPlan) -> Result<std::convert::Infallible, SpawnError> {
    let last_error = |step| SpawnError::at(step, io::Error::last_os_error());
    // SAFETY: every pointer below is into the plan or this frame, and has the type that its call expects.
    let call = |step, number, [a, b, c, d]: [usize; 4]| match unsafe { libc::syscall(number, a, b, c, d) } {
        -1 => Err(last_error(step)),
        result => Ok(result as usize),
    };
    // Until the `exec`, which undoes this, a core dump would hold the keeper's memory and so others' variables.
    let forbid_dumps = || call(SpawnStep::Exec, libc::SYS_prctl, [libc::PR_SET_DUMPABLE as usize, 0, 0, 0]);
    let program = &plan.program;
    forbid_dumps()?;
    if plan.shares_descriptors {
        let needed = plan.stdio.iter().flatten().chain(&plan.sockets);
        let unneeded = needed.fold(plan.report, |highest, fd| highest.max(*fd)) as usize + 1;
        let flags = libc::CLOSE_RANGE_UNSHARE as usize;
        call(SpawnStep::Stdio, libc::SYS_close_range, [unneeded, u32::MAX as usize, flags, 0])
            .or_else(|_| call(SpawnStep::Stdio, libc::SYS_unshare, [libc::CLONE_FILES as usize, 0, 0, 0]))?;
        call(SpawnStep::Stdio, libc::SYS_write, [plan.report as usize, [UNSHARED; 8].as_ptr() as usize, 8, 0])?;
    }
    if program.new_session {
        call(SpawnStep::Session, libc::SYS_setsid, [0; 4])?;
    }
    for (target, source) in plan.stdio.iter().enumerate() {
        if let Some(source) = source {
            call(SpawnStep::Stdio, libc::SYS_dup3, [*source as usize, target, 0, 0])?;
        }
    }
    if program.takes_terminal {
        call(SpawnStep::Session, libc::SYS_ioctl, [0, libc::TIOCSCTTY as usize, 0, 0])?;
    }
    for (target, source) in (FIRST_SOCKET..).zip(&plan.sockets) {
        call(SpawnStep::Stdio, libc::SYS_dup3, [*source as usize, target as usize, 0, 0])?;
    }
    let above_sockets = FIRST_SOCKET as u32 + plan.sockets.len() as u32;
    // The other descriptors would close on `exec` anyway, but if that hangs it must not keep the keeper's sockets open.
    for (first, last) in [(above_sockets, plan.report as u32 - 1), (plan.report as u32 + 1, u32::MAX)] {
        let _ = call(SpawnStep::Stdio, libc::SYS_close_range, [first as usize, last as usize, 0, 0]);
    }
    for procs in &program.limited_by {
        let flags = (libc::O_WRONLY | libc::O_CLOEXEC) as usize;
        let file =
            call(SpawnStep::Cgroup, libc::SYS_openat, [libc::AT_FDCWD as usize, procs.as_ptr() as usize, flags, 0])?;
        call(SpawnStep::Cgroup, libc::SYS_write, [file, c"0".as_ptr() as usize, 1, 0])?;
    }
    program.confinement.begin(&mut plan.trees).map_err(|errno| SpawnError::at(SpawnStep::Session, errno))?;
    for (resource, limits) in &program.rlimits {
        call(SpawnStep::Rlimit, libc::SYS_prlimit64, [0, *resource as usize, limits.as_ptr() as usize, 0])?;
    }
    if let Some(nice) = program.nice {
        call(SpawnStep::Nice, libc::SYS_setpriority, [libc::PRIO_PROCESS as usize, 0, nice as usize, 0])?;
    }
    if let Some(umask) = program.umask {
        call(SpawnStep::Credentials, libc::SYS_umask, [umask as usize, 0, 0, 0])?;
    }
    if let Some(Credentials { uid, gid, groups }) = &program.credentials {
        // SAFETY: the pointer and length are the vector's. In a process with one thread these are plain system calls.
        if unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) != 0 || libc::setgid(*gid) != 0 || libc::setuid(*uid) != 0
        } {
            return Err(last_error(SpawnStep::Credentials));
        }
        // A change of user sets the dumpable flag to `fs.suid_dumpable`, which allows dumps on most hosts with systemd.
        forbid_dumps()?;
    }
    program.confinement.finish().map_err(|errno| SpawnError::at(SpawnStep::Session, errno))?;
    // Signals are let in before the steps that can hang on a mount, so that a stop need not wait out its grace.
    let no_signals = 0_u64;
    call(
        SpawnStep::Exec,
        libc::SYS_rt_sigprocmask,
        [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8],
    )?;
    if let Some(dir) = &program.dir {
        call(SpawnStep::Dir, libc::SYS_chdir, [dir.as_ptr() as usize, 0, 0, 0])?;
    }

    // As a shell does, the child looks past what is missing or forbidden, and reports the more telling of the two.
    let mut failure = SpawnError { step: SpawnStep::Exec, errno: libc::ENOENT };
    for path in &program.paths {
        let arguments = [path.as_ptr() as usize, plan.argv.as_ptr() as usize, plan.env.as_ptr() as usize, 0];
        match call(SpawnStep::Exec, libc::SYS_execve, arguments) {
            Ok(_) | Err(SpawnError { errno: libc::ENOENT | libc::ENOTDIR, .. }) => {}
            Err(denied @ SpawnError { errno: libc::EACCES, .. }) => failure = denied,
            Err(other) => return Err(other),
        }
    }
    Err(failure)
}
