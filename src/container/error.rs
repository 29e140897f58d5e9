//! Why a container cannot be started.

use std::fmt::Display;
use std::io;

use crate::sys::describe;

#[derive(Debug, thiserror::Error)]
pub enum ShimError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("{0}")]
    Seccomp(String),
    #[error("cannot find the container runtime {0}")]
    RuntimeNotFound(String),
    #[error("cannot find a container runtime; install runc or crun")]
    NoRuntime,
    #[error("its image has no user {0:?}")]
    UnknownUser(String),
    #[error("its image has no group {0:?}")]
    UnknownGroup(String),
    #[error("it has runAsNonRoot, and would run as root")]
    WouldRunAsRoot,
    #[error("it has no command, and its image has no ENTRYPOINT or CMD")]
    NoCommand,
    #[error("there is no cgroup for its resources")]
    NoCgroup,
}

/// An error of the system's, with what was being done. Pulls have such errors too.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {}", describe(.source))]
pub struct SystemError {
    action: String,
    source: io::Error,
}

/// Makes a [`SystemError`], which reads "cannot ACTION: cause".
pub trait Cannot<T> {
    fn cannot(self, action: impl Display) -> Result<T, SystemError>;
}

impl<T, E: Into<io::Error>> Cannot<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, SystemError> {
        self.map_err(|error| SystemError { action: action.to_string(), source: error.into() })
    }
}
