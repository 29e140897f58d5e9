//! Starting a program in a clean state.
//!
//! Everything is prepared before the child exists. The child makes only system calls, and reports a failure
//! as a step and an errno over a pipe that a successful `exec` closes.

use std::ffi::{CString, c_char};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::ptr::{self, NonNull};

use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

use super::Pid;
use super::clone::{CAN_SHARE_MEMORY, clone3, syscall};

const STACK_BYTES: usize = 16 << 10;
/// In place of a step: the child has a table of descriptors of its own now.
const UNSHARED: u8 = u8::MAX;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Where to look for it, in order. The child does the looking, so that a dead mount hangs only the child.
    pub paths: Vec<CString>,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    pub dir: Option<CString>,
    /// Whether it leads a new session. If not, it stays in our process group, and so shares our terminal.
    pub new_session: bool,
    pub credentials: Option<Credentials>,
    pub umask: Option<u32>,
    pub nice: Option<i32>,
    /// Resource, then soft and hard limit.
    pub rlimits: Vec<(u32, [u64; 2])>,
    /// The v2 cgroup that it starts in. It is made if need be.
    pub cgroup: Option<PathBuf>,
    /// The `cgroup.procs` files of cgroups that limit it.
    pub limited_by: Vec<CString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Fork,
    Cgroup,
    Session,
    Stdio,
    Rlimit,
    Nice,
    Credentials,
    Dir,
    Exec,
    /// It was a container runtime, which ended without leaving a process behind.
    Runtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub step: Step,
    pub errno: i32,
}

impl Failure {
    fn at(step: Step, error: impl Into<io::Error>) -> Self {
        Self { step, errno: error.into().raw_os_error().unwrap_or(libc::EIO) }
    }
}

/// A child that may not have reached its `exec`. Its descriptor becomes readable when it has, or has failed.
pub struct Launch {
    report: OwnedFd,
    /// Memory that the child may be using. It is freed only once the pipe shows that the child has left it.
    plan: Option<NonNull<Plan>>,
    failure: Option<Failure>,
    /// Descriptors that the child needs, for as long as it shares our table.
    lent: Vec<OwnedFd>,
}

struct Plan {
    program: Program,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    stdio: [Option<RawFd>; 3],
    report: RawFd,
    shares_descriptors: bool,
    stack: Vec<u128>,
}

/// Starts `program` with the given standard streams; `None` inherits ours. All signals must be blocked.
///
/// Copying thousands of descriptors only to close them would be most of the work. So if we `hold_many`, the child begins
/// by sharing our table, and copies only as far as the highest that it needs.
pub fn spawn(program: Program, stdio: [Option<BorrowedFd<'_>>; 3], hold_many: bool) -> Result<(Pid, Launch), Failure> {
    let (report, report_to) =
        pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map_err(|error| Failure::at(Step::Fork, error))?;
    let cgroup =
        program.cgroup.as_ref().map(open_cgroup).transpose().map_err(|error| Failure::at(Step::Cgroup, error))?;
    // An OOM kill takes every process that shares the victim's memory, and another user must not get near ours.
    let shares_memory = CAN_SHARE_MEMORY && program.credentials.is_none() && program.limited_by.is_empty();
    let mut lent = Vec::new();
    let mut lend = |fd: BorrowedFd<'_>| {
        if !hold_many {
            return Ok(fd.as_raw_fd());
        }
        let copy = fd.try_clone_to_owned().map_err(|error| Failure::at(Step::Stdio, error))?;
        Ok(lent.push_mut(copy).as_raw_fd())
    };
    let [stdin, stdout, stderr] = stdio.map(|fd| fd.map(&mut lend).transpose());
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let mut plan = Box::new(Plan {
        argv: pointers(&program.argv),
        env: pointers(&program.env),
        program,
        stdio: [stdin?, stdout?, stderr?],
        shares_descriptors: hold_many,
        report: report_to.as_raw_fd(),
        stack: Vec::with_capacity(if shares_memory { STACK_BYTES / size_of::<u128>() } else { 0 }),
    });
    let stack = shares_memory.then(|| ptr::slice_from_raw_parts_mut(plan.stack.as_mut_ptr(), plan.stack.capacity()));

    // SAFETY: `child` only reads the plan and makes raw system calls. The plan and its stack are on the heap, and
    // `Launch` keeps them there for as long as the child can use them.
    let pid = match unsafe { clone3(child, &raw const *plan, stack, cgroup.as_ref().map(AsFd::as_fd), hold_many) } {
        // An old kernel, or a seccomp profile that refuses `clone3`.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::E2BIG)) => fork(&mut plan),
        result => result,
    };
    let pid = pid.map_err(|error| Failure::at(Step::Fork, error))?;
    lent.extend(hold_many.then_some(report_to));
    Ok((pid, Launch { report, failure: None, lent, plan: shares_memory.then(|| NonNull::from(Box::leak(plan))) }))
}

fn open_cgroup(path: &PathBuf) -> io::Result<OwnedFd> {
    let open = || rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    open().or_else(|_| std::fs::create_dir_all(path).and_then(|()| Ok(open()?)))
}

fn fork(plan: &mut Plan) -> io::Result<Pid> {
    plan.shares_descriptors = false;
    if let Some(cgroup) = &plan.program.cgroup {
        plan.program.limited_by.push(super::cgroup::procs_file(cgroup)?);
    }
    // SAFETY: the child has a copy of the plan.
    Ok(super::own::fork()?.unwrap_or_else(|| unsafe { child(plan) }))
}

impl Launch {
    /// Goes on watching a child that the program before us started.
    pub fn resume(report: OwnedFd, failure: Option<Failure>) -> Self {
        Self { report, plan: None, failure, lent: Vec::new() }
    }

    /// Its child is dead, and may have died before it could say that it needs these no more.
    pub fn take_back_descriptors(&mut self) {
        self.lent.clear();
    }

    /// A failure that has been read from the pipe already.
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// How the launch went, once that is known.
    pub fn outcome(&mut self) -> Option<Result<(), Failure>> {
        let mut bytes = [0; 8];
        match rustix::io::read(&self.report, &mut bytes) {
            Ok(0) => {
                self.free_plan();
                return Some(self.failure.map_or(Ok(()), Err));
            }
            Ok(_) if bytes[0] == UNSHARED => {
                self.lent.clear();
                return self.outcome();
            }
            Ok(_) => {
                use Step::*;
                let [step, _, _, _, errno @ ..] = bytes;
                let step =
                    [Cgroup, Session, Stdio, Rlimit, Nice, Credentials, Dir].into_iter().find(|s| *s as u8 == step);
                self.failure = Some(Failure { step: step.unwrap_or(Exec), errno: i32::from_ne_bytes(errno) });
            }
            Err(_) => {}
        }
        self.failure.map(Err)
    }

    fn free_plan(&mut self) {
        if let Some(plan) = self.plan.take() {
            // SAFETY: it came from `Box::leak`, and is taken once. The child has closed the pipe, which both `exec`
            // and `exit` do only after the last use of our memory.
            drop(unsafe { Box::from_raw(plan.as_ptr()) });
        }
    }
}

impl Drop for Launch {
    /// Reads nothing from the pipe, because the controller drops copies of the keeper's launches.
    fn drop(&mut self) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        if self.plan.is_some() {
            let mut pipe = [PollFd::new(&self.report, PollFlags::IN)];
            if poll(&mut pipe, Some(&Timespec::default())).is_ok() && pipe[0].revents().contains(PollFlags::HUP) {
                self.free_plan();
            }
        }
    }
}

impl AsFd for Launch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.report.as_fd()
    }
}

/// # Safety
/// `plan` must be valid, and this must be a new child.
unsafe extern "C" fn child(plan: *const Plan) -> ! {
    // SAFETY: the caller vouches for the plan; the write is given a live buffer and its length.
    unsafe {
        let plan = &*plan;
        let Err(Failure { step, errno }) = become_program(plan);
        let [a, b, c, d] = errno.to_ne_bytes();
        let bytes = [step as u8, 0, 0, 0, a, b, c, d];
        syscall(libc::SYS_write, [plan.report as usize, bytes.as_ptr() as usize, bytes.len(), 0]);
        loop {
            syscall(libc::SYS_exit_group, [128, 0, 0, 0]);
        }
    }
}

fn become_program(plan: &Plan) -> Result<std::convert::Infallible, Failure> {
    // SAFETY: every pointer below is into the plan or this frame, and has the type that its call expects.
    let call = |step, number, arguments| match unsafe { syscall(number, arguments) } {
        errno @ ..0 => Err(Failure { step, errno: -errno as i32 }),
        result => Ok(result as usize),
    };
    let program = &plan.program;
    if plan.shares_descriptors {
        let unneeded = plan.stdio.iter().flatten().fold(plan.report, |highest, fd| highest.max(*fd)) as usize + 1;
        let flags = libc::CLOSE_RANGE_UNSHARE as usize;
        call(Step::Stdio, libc::SYS_close_range, [unneeded, u32::MAX as usize, flags, 0])
            .or_else(|_| call(Step::Stdio, libc::SYS_unshare, [libc::CLONE_FILES as usize, 0, 0, 0]))?;
        call(Step::Stdio, libc::SYS_write, [plan.report as usize, [UNSHARED; 8].as_ptr() as usize, 8, 0])?;
    }
    for procs in &program.limited_by {
        let flags = (libc::O_WRONLY | libc::O_CLOEXEC) as usize;
        let file = call(Step::Cgroup, libc::SYS_openat, [libc::AT_FDCWD as usize, procs.as_ptr() as usize, flags, 0])?;
        call(Step::Cgroup, libc::SYS_write, [file, c"0".as_ptr() as usize, 1, 0])?;
    }
    if program.new_session {
        call(Step::Session, libc::SYS_setsid, [0; 4])?;
    }
    for (target, source) in plan.stdio.iter().enumerate() {
        if let Some(source) = source {
            call(Step::Stdio, libc::SYS_dup3, [*source as usize, target, 0, 0])?;
        }
    }
    // They would close on `exec` anyway, but if that hangs it must not keep the keeper's sockets open.
    for (first, last) in [(3, plan.report as u32 - 1), (plan.report as u32 + 1, u32::MAX)] {
        let _ = call(Step::Stdio, libc::SYS_close_range, [first as usize, last as usize, 0, 0]);
    }
    for (resource, limits) in &program.rlimits {
        call(Step::Rlimit, libc::SYS_prlimit64, [0, *resource as usize, limits.as_ptr() as usize, 0])?;
    }
    if let Some(nice) = program.nice {
        call(Step::Nice, libc::SYS_setpriority, [libc::PRIO_PROCESS as usize, 0, nice as usize, 0])?;
    }
    if let Some(umask) = program.umask {
        call(Step::Credentials, libc::SYS_umask, [umask as usize, 0, 0, 0])?;
    }
    if let Some(Credentials { uid, gid, groups }) = &program.credentials {
        // SAFETY: the pointer and length are the vector's. A child with credentials never shares memory, so it
        // may use libc, which knows each processor's numbers for these calls.
        if unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) != 0 || libc::setgid(*gid) != 0 || libc::setuid(*uid) != 0
        } {
            return Err(Failure { step: Step::Credentials, errno: nix::errno::Errno::last_raw() });
        }
    }
    if let Some(dir) = &program.dir {
        call(Step::Dir, libc::SYS_chdir, [dir.as_ptr() as usize, 0, 0, 0])?;
    }
    let no_signals = 0_u64;
    call(Step::Exec, libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8])?;

    // As a shell does, look past what is missing or forbidden, and report the more telling of the two.
    let mut failure = Failure { step: Step::Exec, errno: libc::ENOENT };
    for path in &program.paths {
        let arguments = [path.as_ptr() as usize, plan.argv.as_ptr() as usize, plan.env.as_ptr() as usize, 0];
        match call(Step::Exec, libc::SYS_execve, arguments) {
            Ok(_) | Err(Failure { errno: libc::ENOENT | libc::ENOTDIR, .. }) => {}
            Err(denied @ Failure { errno: libc::EACCES, .. }) => failure = denied,
            Err(other) => return Err(other),
        }
    }
    Err(failure)
}
