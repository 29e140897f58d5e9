//! Finding why a script that is there cannot be executed.

use std::path::Path;

use crate::safe_path;

/// The kernel reads this much of a file to find its interpreter.
const FIRST_LINE: u64 = 256;

/// Whether the file's `#!` line ends in CRLF. Reading the file may block.
pub fn has_crlf_shebang(path: &Path) -> bool {
    let start = if path.is_file() { safe_path::read(path, FIRST_LINE).unwrap_or_default() } else { Vec::new() };
    start.starts_with(b"#!")
        && start.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"))
}
