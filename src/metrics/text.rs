//! The text of a response. The series of processes are written only as they are sent, since they take ten times the
//! memory of the samples that they are made from.

use super::encode::header;
use super::families::FAMILIES;
use super::sample::Sample;

/// A chunk is about this long.
const CHUNK: usize = 16 << 10;

pub struct Text {
    processes: Vec<Sample>,
    /// This follows the series of the processes.
    rest: String,
    pub(super) length: usize,
}

/// How much of a text has been written.
#[derive(Clone, Copy, Default)]
pub struct Position {
    family: usize,
    process: usize,
    has_header: bool,
    in_rest: usize,
}

impl Text {
    /// Writes the text once to learn its length, by which any client can tell a whole page from part of one.
    pub fn new(processes: Vec<Sample>, rest: String) -> Self {
        let (text, mut position) = (Self { processes, rest, length: 0 }, Position::default());
        let length = std::iter::from_fn(|| text.next_chunk(&mut position)).map(|chunk| chunk.len()).sum();
        Self { length, ..text }
    }

    pub(super) fn next_chunk(&self, position: &mut Position) -> Option<Vec<u8>> {
        let mut chunk = String::with_capacity(if self.processes.is_empty() { 0 } else { CHUNK + CHUNK / 4 });
        while let Some(family) = FAMILIES.get(position.family).filter(|_| chunk.len() < CHUNK) {
            let Some(sample) = self.processes.get(position.process) else {
                *position = Position { family: position.family + 1, ..Position::default() };
                continue;
            };
            let start = chunk.len();
            family.write(sample, &mut chunk);
            position.process += 1;
            // A family that has no series is left out.
            if chunk.len() > start && !std::mem::replace(&mut position.has_header, true) {
                chunk.insert_str(start, &header(family.name, family.kind, family.help));
            }
        }
        let mut chunk = chunk.into_bytes();
        let rest = &self.rest.as_bytes()[position.in_rest..];
        let taken = rest.len().min(CHUNK.saturating_sub(chunk.len()));
        chunk.extend_from_slice(&rest[..taken]);
        position.in_rest += taken;
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }
}
