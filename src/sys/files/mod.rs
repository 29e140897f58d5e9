//! Files, folders and mounts.

pub(crate) mod acl;
pub(crate) mod folder;
pub(crate) mod lock;
pub(crate) mod memfd;
pub mod mount;
pub(crate) mod removal;
