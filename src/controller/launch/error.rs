//! Why a run or a helper could not be started, in words.

use std::io;

use crate::controller::sockets::ListenError;
use crate::controller::thread::NotDone;
use crate::spec::Exec;
use crate::sys::describe;
use crate::sys::spawn::{SpawnError, SpawnStep};

/// `execve` takes no more than this, whatever the limit on the stack.
pub const LARGEST_PROGRAM: usize = 6 << 20;

/// The controller could not make the request to the keeper.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A user, a group, an env file or a sandbox could not be had.
    #[error("{0}")]
    Lookup(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot read {0}: {1}")]
    NoAnswer(String, NotDone),
    #[error("its command and environment come to more than the {} MiB that Linux allows", LARGEST_PROGRAM >> 20)]
    TooLarge,
    #[error("there is no host named {0}")]
    UnknownHost(String),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot give it its network: {0}")]
    Network(Box<dyn std::error::Error + Send + Sync>),
    #[error("it has no command")]
    NoCommand,
    #[error("its command or environment has a NUL character")]
    Nul,
    #[error("its image {0} has been removed")]
    ImageRemoved(String),
    #[error("no temporary directory can be written")]
    NoTemporaryDirectory,
    #[error("cannot make its {}: {}", .0, describe(.1))]
    CannotMake(&'static str, io::Error),
    #[error("cannot enforce resources.{}: {}", .0, describe(.1))]
    Limit(&'static str, io::Error),
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
}

/// Words what the keeper reports of a child that did not reach its program.
pub fn explain_spawn_error(SpawnError { step, errno }: SpawnError, exec: &Exec) -> String {
    let cause = describe(&io::Error::from_raw_os_error(errno));
    let program = exec.command.first().map_or("", |program| program.shown());
    match (step, errno) {
        (SpawnStep::Exec, libc::ENOENT) if program.contains('/') => {
            format!("cannot execute {program}: {cause} (the program, or the interpreter that it names)")
        }
        (SpawnStep::Exec, libc::ENOENT) => format!("cannot execute {program}: not found in PATH ({cause})"),
        (SpawnStep::Exec, libc::EACCES) => {
            format!("cannot execute {program}: {cause} (it is not executable by this user; try chmod +x)")
        }
        (SpawnStep::Exec, libc::ENOEXEC) => {
            format!("cannot execute {program}: {cause} (a script must begin with a #! line)")
        }
        (SpawnStep::Exec, _) => format!("cannot execute {program}: {cause}"),
        (SpawnStep::Dir, _) => {
            format!("cannot enter the directory {}: {cause}", exec.dir.clone().unwrap_or_default().display())
        }
        (SpawnStep::Credentials, _) => {
            format!("cannot become {}: {cause}", exec.user.as_ref().or(exec.group.as_ref()).map_or("", String::as_str))
        }
        (SpawnStep::Runtime, _) if let Some(path) = &exec.pid_file => {
            format!("it exited with code 0, and left no live process for its pid_file {} to name", path.display())
        }
        (SpawnStep::Runtime, _) => "the container runtime failed".to_owned(),
        (SpawnStep::Rlimit, _) => format!("cannot set its rlimits: {cause}"),
        (SpawnStep::Nice, _) => format!("cannot set nice = {}: {cause}", exec.nice.unwrap_or_default()),
        (SpawnStep::Cgroup, _) => format!("cannot put it in its cgroup: {cause}"),
        (SpawnStep::Stdio, _) => format!("cannot give it its output pipes: {cause}"),
        (SpawnStep::Session, _) if exec.is_confined_on_host() => {
            format!("cannot enforce its sandbox or capabilities: {cause}")
        }
        (SpawnStep::Fork | SpawnStep::Session, _) => format!("cannot make a process: {cause}"),
    }
}
