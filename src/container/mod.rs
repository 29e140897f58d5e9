//! Containers: their images, and starting them through an OCI runtime.
//!
//! The controller only writes a [`ContainerPlan`]. Whatever mounts, unpacks or talks to a registry runs in a child of the
//! keeper, so it can hang or die without harm, and its mounts end with it.

mod account;
#[cfg(feature = "containers")]
mod archive;
pub mod claims;
#[cfg(feature = "containers")]
mod digest;
#[cfg(feature = "containers")]
pub mod environment;
mod error;
mod failure;
#[cfg(feature = "containers")]
mod headers;
pub mod images;
#[cfg(feature = "containers")]
pub mod layer;
mod namespaces;
mod oci;
mod plan;
#[cfg(feature = "containers")]
mod platform;
#[cfg(feature = "containers")]
pub mod pull;
#[cfg(feature = "containers")]
mod registry;
#[cfg(feature = "containers")]
pub mod remote_config;
mod runtime;
pub mod shim;
#[cfg(feature = "containers")]
mod source;
mod stdin;
mod volumes;

pub use failure::{LimitsMet, LoggedError, RuntimeMessage, last_error};
pub use oci::seccomp::check_profile;
pub use plan::{Addresses, ContainerPlan, Layers, NOTIFY_SOCKET, POD_DIR, SharedVolumes};
pub use runtime::is_installed;
pub use volumes::pin_mount;
