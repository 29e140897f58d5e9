//! The PAX records of a tar's entry. The `tar` crate splits them at each newline, which a value may have in it.

use std::io;

use rustix::fs::Timespec;

use crate::container::headers::BLOCK;

#[derive(Default)]
pub struct Records<'a>(pub Vec<(&'a [u8], &'a [u8])>);

impl<'a> Records<'a> {
    /// Finds the records among an entry's headers.
    pub fn among(mut headers: &'a [u8]) -> io::Result<Self> {
        while let Some((block, rest)) = headers.split_at_checked(BLOCK) {
            let header = tar::Header::from_byte_slice(block);
            let kind = header.entry_type();
            if !(kind.is_pax_local_extensions() || kind.is_gnu_longname() || kind.is_gnu_longlink()) {
                break;
            }
            let Some(content) = rest.get(..header.entry_size()? as usize) else { break };
            if kind.is_pax_local_extensions() {
                return Self::parse(content).ok_or_else(|| io::Error::other("an entry has a malformed PAX header"));
            }
            headers = rest.get(content.len().next_multiple_of(BLOCK)..).unwrap_or_default();
        }
        Ok(Self::default())
    }

    /// A record is `LENGTH KEY=VALUE` and a newline, and its length counts all of that.
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut records = Vec::new();
        while bytes.first().is_some_and(|byte| *byte != 0) {
            let space = memchr::memchr(b' ', bytes)?;
            let (record, rest) = bytes.split_at_checked(number(&bytes[..space])?.try_into().ok()?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = memchr::memchr(b'=', pair)?;
            records.push((&pair[..equals], &pair[equals + 1..]));
            bytes = rest;
        }
        Some(Self(records))
    }

    pub fn get(&self, key: &str) -> Option<&'a [u8]> {
        self.0.iter().rfind(|(found, _)| *found == key.as_bytes()).map(|(_, value)| *value).filter(|it| !it.is_empty())
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        number(self.get(key)?)
    }

    pub fn modified(&self) -> Option<Timespec> {
        let text = str::from_utf8(self.get("mtime")?).ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let nanoseconds = number(format!("{fraction:0<9.9}").as_bytes()).filter(|_| !text.starts_with('-'));
        Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.unwrap_or(0) as _ })
    }
}

pub fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
