//! Forbidding writes with Landlock, which takes no privilege. The crate for it allocates, which a child may not.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::{Errno, Result};

use super::syscall::checked;

/// Before this version, which came with Linux 6.2, any file could still be truncated.
const LEAST_VERSION: libc::c_long = 3;
const CREATE_RULESET_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;

const WRITE_FILE: u64 = 1 << 1;
/// These are the rights from `REMOVE_DIR` to `REFER`: to remove, make and move each kind of file.
const CHANGE_FOLDER: u64 = (1 << 14) - (1 << 4);
const TRUNCATE: u64 = 1 << 14;
const CHANGE_FILE: u64 = WRITE_FILE | TRUNCATE;

/// The kernel's `struct landlock_path_beneath_attr`.
#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: RawFd,
}

pub fn has_landlock() -> bool {
    // SAFETY: with this flag the call reads no memory.
    unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, CREATE_RULESET_VERSION) >= LEAST_VERSION
    }
}

pub(super) fn restrict_writes(writable: &[CString]) -> Result<()> {
    let handled = CHANGE_FILE | CHANGE_FOLDER;
    // SAFETY: the kernel takes a `struct landlock_ruleset_attr` that ends after its first field.
    let made = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &raw const handled, size_of::<u64>(), 0) };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let ruleset = unsafe { OwnedFd::from_raw_fd(checked(made)? as RawFd) };
    for path in writable {
        match open(path.as_c_str(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
            // What is gone or out of reach cannot be written anyway.
            Err(Errno::NOENT | Errno::ACCESS) => {}
            file => allow(&ruleset, file?.as_fd())?,
        }
    }
    // Opening `/dev/stdout` opens the stream's file again.
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        if fstat(stream).is_ok_and(|file| !FileType::from_raw_mode(file.st_mode).is_dir()) {
            allow(&ruleset, stream)?;
        }
    }
    // SAFETY: the call takes no pointers.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

fn allow(ruleset: &OwnedFd, file: BorrowedFd<'_>) -> Result<()> {
    let is_folder = FileType::from_raw_mode(fstat(file)?.st_mode).is_dir();
    let allowed_access = if is_folder { CHANGE_FILE | CHANGE_FOLDER } else { CHANGE_FILE };
    let (rule, ruleset) = (PathBeneath { allowed_access, parent_fd: file.as_raw_fd() }, ruleset.as_raw_fd());
    // SAFETY: the rule is live, and of the type that is named.
    match checked(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &raw const rule, 0) })
    {
        // A pipe or a socket that has no path takes no rule, and needs none.
        Ok(_) | Err(Errno::BADFD) => Ok(()),
        Err(errno) => Err(errno),
    }
}
