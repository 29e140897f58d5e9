//! Reading a file that a person wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::report::line_number;
use crate::errno::describe;

const LARGEST: u64 = 8 << 20;

/// The text, with no byte-order mark and with plain line ends. An error is worded to follow "cannot read FILE: ".
pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| describe(&error))?;
    if bytes.len() as u64 > LARGEST {
        return Err("it is larger than the limit of 8 MiB".to_owned());
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        format!("line {} is not UTF-8; save the file as UTF-8", line_number(&bytes, error.valid_up_to()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
