//! What can go wrong with the host's side of the network.

use std::io;

use ipnet::Ipv4Net;

use crate::spec::{Name, Subnet};
use crate::sys::describe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("cannot {action}: {}", describe(.cause))]
    System { action: String, cause: io::Error },
    #[error("{program} has failed: {cause}")]
    Failed { program: String, cause: String },
    #[error("cannot find the program {name}\nhelp: install it; Debian's package is {package}")]
    NoProgram { name: &'static str, package: &'static str },
    #[error(
        "cannot find the CNI plugin {name} in {folders}\nhelp: install it; Debian's package is containernetworking-plugins"
    )]
    NoPlugin { name: &'static str, folders: String },
    #[error("cannot use the subnet {0}: another daemon has it\nhelp: give each daemon its own daemon.subnet")]
    Taken(Subnet),
    #[error(
        "cannot use the subnet {subnet}: it overlaps the host's route to {route}{}\nhelp: set daemon.subnet to a free range",
        .link.as_ref().map(|link| format!(" on {link}")).unwrap_or_default()
    )]
    Clash { subnet: Subnet, route: Ipv4Net, link: Option<String> },
    #[error("cannot publish the ports of {0}: it is not on the network")]
    NotAttached(Name),
}

/// Returns a function for `map_err` that adds the action to a system's error.
pub fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action: action.into(), cause: cause.into() }
}
