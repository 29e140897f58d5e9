//! Telling whether two names or descriptors lead to one file.

use std::fs::Metadata;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Stat, fstat};
use serde::{Deserialize, Serialize};

/// A file's device and inode, which no other file has while it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// Returns `None` if the descriptor cannot be examined.
    pub fn of(file: impl AsFd) -> Option<Self> {
        fstat(file).ok().as_ref().map(Self::from)
    }
}

impl From<&Stat> for FileId {
    fn from(file: &Stat) -> Self {
        Self { device: file.st_dev, inode: file.st_ino }
    }
}

impl From<&Metadata> for FileId {
    fn from(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }
}
