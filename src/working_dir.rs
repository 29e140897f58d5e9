//! The working directory, by the name that the shell has for it.
//!
//! After `cd current`, the kernel knows only the release that the link led to then. `$PWD` follows the link when it moves.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// Returns `$PWD`, if it names the working directory through a link.
pub fn through_link() -> Option<PathBuf> {
    let named = PathBuf::from(std::env::var("PWD").ok()?);
    let identity = |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
    let is_plain = named.is_absolute() && named.components().all(|step| step != Component::ParentDir);
    let is_here = is_plain && identity(&named)? == identity(Path::new("."))?;
    (is_here && named != std::env::current_dir().ok()?).then_some(named)
}

/// Makes a path absolute, and resolves no link.
pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(through_link().unwrap_or_default().join(path))
}
