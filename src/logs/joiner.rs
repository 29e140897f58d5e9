//! Putting the pieces of a long line together again, for places where nothing marks a line as continued.

use super::line::Cut;

/// A longer line is ended here, so that a process which writes no newline cannot take all our memory.
const LONGEST_WHOLE: usize = 8 << 20;

#[derive(Default)]
pub struct Joiner {
    held: Vec<u8>,
    /// Part of the line has been dropped, and what is left of it would only mislead.
    is_spoiled: bool,
}

impl Joiner {
    /// Adds to `lines` the line that this piece ends, if it ends one. Returns how many bytes it has dropped.
    pub fn push(&mut self, piece: &[u8], cut: Cut, lines: &mut Vec<u8>) -> usize {
        if self.is_spoiled {
            return self.drop_line(cut) + piece.len() + usize::from(cut == Cut::Newline);
        }
        if cut == Cut::Continued && self.held.len() < LONGEST_WHOLE {
            self.held.extend_from_slice(piece);
        } else {
            lines.append(&mut std::mem::take(&mut self.held));
            lines.extend_from_slice(piece);
            lines.push(b'\n');
        }
        0
    }

    /// Ends a line whose rest will not be read by us.
    pub fn flush(&mut self, lines: &mut Vec<u8>) {
        if !self.held.is_empty() {
            self.push(b"", Cut::EndOfOutput, lines);
        }
    }

    /// Drops the line of which a piece with this cut has been dropped. Returns how many bytes were held.
    pub fn drop_line(&mut self, cut: Cut) -> usize {
        self.is_spoiled = cut == Cut::Continued;
        std::mem::take(&mut self.held).len()
    }
}
