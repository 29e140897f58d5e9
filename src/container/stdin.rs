//! Keeping the owner of the stdin of `dacapo run`, which a runtime gives to the container's user.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{Mode, fchmod, makedev};

const STDIN: &str = "/proc/self/fd/0";

pub struct StdinOwner(Metadata);

impl StdinOwner {
    /// Returns nothing for `/dev/null`, which runtimes leave alone, or for a pipe or a socket that has no path.
    pub fn note() -> Option<Self> {
        let file = fs::metadata(STDIN).ok().filter(|file| file.rdev() != makedev(1, 3))?;
        fs::read_link(STDIN).ok()?.is_absolute().then_some(Self(file))
    }

    pub fn restore(&self) -> io::Result<()> {
        let (before, now) = (&self.0, fs::metadata(STDIN)?);
        if (now.uid(), now.gid(), now.mode()) != (before.uid(), before.gid(), before.mode()) {
            fchown(io::stdin(), Some(before.uid()), Some(before.gid()))?;
            // A change of owner clears the set-user-id bits.
            fchmod(io::stdin(), Mode::from_raw_mode(before.mode()))?;
        }
        Ok(())
    }
}
