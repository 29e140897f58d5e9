//! A limit on the headers of a tar's entries, which the `tar` crate reads into memory however long they are.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

/// An entry's long names, extended attributes and map of holes may have this size together.
const LARGEST_HEADER: u64 = 1 << 20;

/// How much more may be read, while a header is being read.
#[derive(Default)]
pub struct HeaderLimit(Cell<Option<u64>>);

pub struct Limited<'a, R> {
    inner: R,
    limit: &'a HeaderLimit,
}

impl HeaderLimit {
    pub fn on<R>(&self, inner: R) -> Limited<'_, R> {
        Limited { inner, limit: self }
    }

    /// Takes the next entry. Unless the tar can seek, the last one must have been read to its end.
    pub fn next<T>(&self, entries: &mut impl Iterator<Item = T>) -> Option<T> {
        self.0.set(Some(LARGEST_HEADER));
        let entry = entries.next();
        self.0.set(None);
        entry
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if let Some(left) = self.limit.0.get() {
            let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, "an entry's header is larger than 1 MiB");
            self.limit.0.set(Some(left.checked_sub(length as u64).ok_or_else(too_large)?));
        }
        Ok(length)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
