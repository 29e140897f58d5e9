//! Telling a name that does not exist from a name server that does not answer.

use std::ffi::CStr;
use std::io;

/// The standard library keeps only the text of `getaddrinfo`'s error.
pub fn is_unknown_host(error: &io::Error) -> bool {
    // SAFETY: for any code, the call returns a string that lives as long as the program.
    let text = |code| unsafe { CStr::from_ptr(libc::gai_strerror(code)) }.to_string_lossy();
    [libc::EAI_NONAME, libc::EAI_NODATA].into_iter().any(|code| error.to_string().ends_with(&*text(code)))
}

#[cfg(test)]
mod tests {
    use std::net::ToSocketAddrs;

    use super::*;

    #[test]
    fn a_name_that_cannot_exist_is_unknown_and_a_shortage_is_not() {
        // No server is asked about an empty name.
        assert!(is_unknown_host(&("", 0).to_socket_addrs().unwrap_err()));
        assert!(!is_unknown_host(&io::Error::from_raw_os_error(libc::EMFILE)));
    }
}
