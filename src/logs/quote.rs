//! Writing a workload's output among the daemon's own lines, so that it cannot pass for one of them.

use std::io::{self, Write};

use super::stdio::PIECE;
use crate::escape;

/// Writes each line after the process's name, with no control character, and leaves in `lines` what was not written.
///
/// Each write is a whole line that a pipe takes in one piece. Otherwise another writer's newline could land inside it,
/// and what followed would have no name before it.
pub fn write(to: &mut impl Write, name: &str, lines: &mut &[u8]) -> io::Result<()> {
    let room = PIECE.saturating_sub(name.len() + " | \n".len()).max(char::MAX_LEN_UTF8);
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        let text = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
        let text = escape::line(&text);
        let mut left = &*text;
        loop {
            let (part, rest) = left.split_at(left.floor_char_boundary(room));
            let quoted = format!("{name} | {part}\n");
            if to.write(quoted.as_bytes())? < quoted.len() {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            left = rest;
            if left.is_empty() {
                break;
            }
        }
        *lines = &lines[line.len()..];
    }
    Ok(())
}
