//! Where the control socket is.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub const SOCKET: &str = "control.sock";

/// Calls `use_path` with a path to the control socket that fits in a socket address, however long the real one is.
pub fn with_socket_path<T>(state_dir: &Path, use_path: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    const LONGEST_ADDRESS: usize = 107;
    let path = state_dir.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_ADDRESS {
        return use_path(path);
    }
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(state_dir)?;
    use_path(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()).into())
}
