//! Reading a file that a person wrote.

use std::io::Read;
use std::path::Path;

use super::report::line_number;
use crate::errno::describe;
use crate::safe_path;

pub const MAX_BYTES: u64 = 8 << 20;

/// Each message is worded to follow "cannot read FILE: ".
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{}", describe(.0))]
    Io(std::io::Error),
    #[error("it is larger than the limit of 8 MiB")]
    TooLarge,
    #[error("line {line} is not UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("its path is not UTF-8")]
    PathNotUtf8,
    #[error("it is empty")]
    Empty,
}

impl ReadError {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == std::io::ErrorKind::TimedOut)
    }
}

/// Returns the file's text, with no byte-order mark and with plain line ends.
pub fn read(path: &Path) -> Result<String, ReadError> {
    decode(&safe_path::read(path, MAX_BYTES + 1).map_err(ReadError::Io)?)
}

/// An empty stdin is an error, because it is what a command that has failed leaves in a pipe.
pub fn read_stdin() -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(ReadError::Io)?;
    if bytes.trim_ascii().is_empty() { Err(ReadError::Empty) } else { decode(&bytes) }
}

fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(ReadError::TooLarge);
    }
    let text =
        str::from_utf8(bytes).map_err(|error| ReadError::NotUtf8 { line: line_number(bytes, error.valid_up_to()) })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
