//! What a standard stream can be besides a file or a pipe.

pub(crate) mod journald;
pub(crate) mod pty;
pub(crate) mod terminal;
