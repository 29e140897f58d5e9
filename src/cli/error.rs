//! Why a command failed, and how the user is told.

use std::io::{self, ErrorKind};

use super::screen;
use crate::control::{Failure, client};
use crate::escape;
use crate::sys::stdio::journald::Priority;
use crate::sys::{self};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("cannot print: {}", sys::describe(.0))]
    Output(#[from] io::Error),
    #[error("the config has errors, which have been shown")]
    Config,
}

impl Error {
    /// Prints the error, unless there is nothing to add, and returns the exit status.
    pub fn report(&self) -> i32 {
        let status = match self {
            Error::Config => return 2,
            // `dacapo logs web | head` has done its job.
            Error::Output(error) | Error::Client(client::Error::Output(error))
                if error.kind() == ErrorKind::BrokenPipe =>
            {
                return 0;
            }
            Error::Failed(failure) | Error::Client(client::Error::Refused(failure)) => failure.status.into(),
            Error::Client(_) | Error::Output(_) => 1,
        };
        screen::print_to_stderr(Priority::Error, &format!("error: {}\n", escape::message(&self.to_string(), "")));
        status
    }
}
