//! Checking bytes against their digest as they are read.

use std::io::{self, Read};

use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

/// A reader that fails at its end unless what it has read has the right digest.
pub(super) struct VerifyingReader<R> {
    inner: R,
    algorithm: &'static str,
    hash: Box<dyn DynDigest + Send>,
    expected: String,
}

impl<R> VerifyingReader<R> {
    pub fn new(inner: R, expected: &str) -> Self {
        let (algorithm, hash): (_, Box<dyn DynDigest + Send>) = if expected.starts_with("sha512:") {
            ("sha512", Box::new(Sha512::default()))
        } else {
            ("sha256", Box::new(Sha256::default()))
        };
        Self { inner, algorithm, hash, expected: expected.to_owned() }
    }
}

impl<R: Read> Read for VerifyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hash.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() {
            let hex: String = self.hash.box_clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
            let found = format!("{}:{hex}", self.algorithm);
            if found != self.expected {
                return Err(io::Error::other(format!("its digest is {found}, and should be {}", self.expected)));
            }
        }
        Ok(length)
    }
}
