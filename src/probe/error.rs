//! Whose fault it is that a probe got no answer.

use std::io;

use crate::policy::ProbeResult;
use crate::sys::describe;

/// An error of the libraries is only ever classified and shown.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// Whether this error number says that dacapo, or the whole machine, has run out of something.
pub fn is_shortage(errno: i32) -> bool {
    // Local ports run out as EADDRNOTAVAIL, and the watches of epoll as ENOSPC.
    use libc::{EADDRNOTAVAIL, EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    matches!(errno, EMFILE | ENFILE | ENOMEM | ENOBUFS | EADDRNOTAVAIL | EAGAIN | ENOSPC)
}

pub fn io_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|cause| cause.downcast_ref())
}

pub fn classify(error: Error) -> ProbeResult {
    let Some(cause) = io_cause(&*error) else { return ProbeResult::Failed(error.to_string()) };
    let said = if error.is::<io::Error>() { describe(cause) } else { format!("{error}: {}", describe(cause)) };
    if cause.raw_os_error().is_some_and(is_shortage) {
        ProbeResult::Inconclusive(said)
    } else {
        ProbeResult::Failed(said)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shortage_is_inconclusive() {
        let is_ours =
            |errno| matches!(classify(io::Error::from_raw_os_error(errno).into()), ProbeResult::Inconclusive(_));
        assert!(
            [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::ENOBUFS, libc::EADDRNOTAVAIL].into_iter().all(is_ours)
        );
        assert!(![libc::ECONNREFUSED, libc::ECONNRESET, libc::ETIMEDOUT, libc::EHOSTUNREACH].into_iter().any(is_ours));
    }
}
