//! Reading the headers of a tar's entries. The `tar` crate reads them into memory however long they are, and does not
//! give them out as they were written.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Seek, SeekFrom};

/// An entry's long names, extended attributes and map of holes may have this size together.
pub const LARGEST_HEADER: usize = 1 << 20;
pub const BLOCK: usize = 512;

#[derive(Default)]
pub struct HeaderLimit {
    is_in_header: Cell<bool>,
    position: Cell<u64>,
    /// This much of the last entry's padding is still to come.
    padding: Cell<usize>,
    /// The headers of the latest entry.
    bytes: RefCell<Vec<u8>>,
}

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
        self.bytes.borrow_mut().clear();
        self.padding.set((self.position.get().next_multiple_of(BLOCK as u64) - self.position.get()) as usize);
        self.is_in_header.set(true);
        let entry = entries.next();
        self.is_in_header.set(false);
        entry
    }

    /// Takes the headers of the latest entry.
    pub fn take_bytes(&self) -> Vec<u8> {
        self.bytes.take()
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let HeaderLimit { is_in_header, position, padding, bytes } = self.limit;
        let mut length = self.inner.read(buffer)?;
        if is_in_header.get() {
            if length == 0 {
                // `umoci insert` ends its tar with the last byte of the last file.
                length = padding.get().min(buffer.len());
                buffer[..length].fill(0);
            }
            let skipped = padding.get().min(length);
            padding.set(padding.get() - skipped);
            bytes.borrow_mut().extend_from_slice(&buffer[skipped..length]);
            if bytes.borrow().len() > LARGEST_HEADER {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, "an entry's header is larger than 1 MiB"));
            }
        } else if length == 0 && !buffer.is_empty() {
            return Err(io::Error::other("the tar ends in the middle of a file"));
        }
        position.set(position.get() + length as u64);
        Ok(length)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = self.inner.seek(to)?;
        self.limit.position.set(position);
        self.limit.padding.set(0);
        Ok(position)
    }
}
