//! The session keyring of our own process.

use std::ffi::CStr;
use std::io;

/// Those who have the keyring may do anything with it, and its owner may see, read, find and link it.
const JOINABLE_BY_OWNER: libc::c_ulong = 0x3f1b_0000;

/// Joins the keyring of this name, which is made if there is none. With no name it is a new one that nobody can join.
pub fn join_session(name: Option<&CStr>) -> io::Result<()> {
    let pointer = name.map_or(std::ptr::null(), CStr::as_ptr);
    // SAFETY: the pointer is null, or leads to a C string that outlives the call.
    let keyring = unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, pointer) };
    if keyring < 0 {
        let error = io::Error::last_os_error();
        // A kernel without keyrings, or a filter that keeps us from them, does the same for our children.
        return if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) { Ok(()) } else { Err(error) };
    }
    if name.is_some() {
        // SAFETY: the call takes no pointers. If it fails, a later caller only gets a keyring of its own.
        unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_SETPERM, keyring, JOINABLE_BY_OWNER) };
    }
    Ok(())
}
