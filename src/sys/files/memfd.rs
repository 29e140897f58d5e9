//! Files in memory, which pass a value to another process whatever the state of the disk.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

/// A file that holds `bytes`, positioned at its start.
pub fn holding(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("dacapo", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file.into())
}

/// Reads the whole of such a file. Its position, which other processes share, is left alone.
pub fn read(fd: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let file = File::from(fd.try_clone_to_owned()?);
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}
