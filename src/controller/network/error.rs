//! Why a part of the private network could not be made.

use std::io;

use crate::controller::launch::StartError;
use crate::network::host;
use crate::spec::{HostPort, Subnet};
use crate::sys::describe;

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error(transparent)]
    Host(#[from] host::Error),
    /// The text is what a job has said, or how it ended.
    #[error("{0}")]
    Job(String),
    #[error(transparent)]
    JobNotStarted(#[from] StartError),
    #[error("cannot publish {}: {}", .0, describe(.1))]
    Port(HostPort, io::Error),
    #[error("cannot {}: {}", .0, describe(.1))]
    System(&'static str, io::Error),
    #[error(
        "daemon.subnet cannot change while pods have addresses in {0}\nhelp: stop them first, or restart the daemon"
    )]
    SubnetInUse(Subnet),
    #[error("its run has ended")]
    RunEnded,
}

impl From<NetworkError> for StartError {
    fn from(error: NetworkError) -> Self {
        StartError::Network(Box::new(error))
    }
}

pub fn cannot(what: &'static str) -> impl Fn(io::Error) -> NetworkError {
    move |error| NetworkError::System(what, error)
}
