//! Checking bytes against their digest as they are read.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

/// A reader that fails at its end unless what it has read has the right digest.
pub(super) struct VerifyingReader<R> {
    inner: R,
    hash: Sha256,
    expected: String,
}

impl<R> VerifyingReader<R> {
    pub fn new(inner: R, expected: &str) -> Self {
        Self { inner, hash: Sha256::new(), expected: expected.to_owned() }
    }
}

impl<R: Read> Read for VerifyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hash.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() {
            let found = format!("sha256:{:x}", self.hash.clone().finalize());
            if found != self.expected {
                return Err(io::Error::other(format!("its digest is {found}, and should be {}", self.expected)));
            }
        }
        Ok(length)
    }
}
