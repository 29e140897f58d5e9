//! Cutting output into lines, and the CRI format that they are kept in: `TIME STREAM F|P TEXT`.

use crate::spec::words::words;

/// A longer line is cut into parts of this size, so memory stays flat whatever is written.
pub const LONGEST: usize = 16 << 10;

words! {
    pub enum Stream { Stdout = "stdout", Stderr = "stderr" }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Newline,
    /// The line goes on in the next piece.
    Continued,
    /// The output ended without a newline.
    EndOfOutput,
}

#[derive(Default)]
pub struct Splitter {
    partial: Vec<u8>,
    /// Part of the line has been emitted.
    begun: bool,
}

impl Splitter {
    pub fn feed(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8], Cut)) {
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..newline];
            if self.partial.is_empty() && line.len() <= LONGEST {
                emit(line, Cut::Newline);
            } else {
                self.hold(line, &mut emit);
                emit(&std::mem::take(&mut self.partial), Cut::Newline);
            }
            (start, self.begun) = (newline + 1, false);
        }
        self.hold(&bytes[start..], &mut emit);
    }

    fn hold(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8], Cut)) {
        while self.partial.len() + bytes.len() > LONGEST {
            let (fits, rest) = bytes.split_at(LONGEST - self.partial.len());
            self.partial.extend_from_slice(fits);
            emit(&self.partial, Cut::Continued);
            self.partial.clear();
            (bytes, self.begun) = (rest, true);
        }
        self.partial.extend_from_slice(bytes);
    }

    /// Emits what is held, as the end of the output or as a part that the next controller will continue.
    pub fn flush(&mut self, cut: Cut, mut emit: impl FnMut(&[u8], Cut)) {
        if !self.partial.is_empty() || (self.begun && cut == Cut::EndOfOutput) {
            emit(&std::mem::take(&mut self.partial), cut);
            self.begun = cut == Cut::Continued;
        }
    }
}

/// What comes before a piece's tag.
pub fn cri_prefix(time: jiff::Timestamp, stream: Stream) -> String {
    format!("{time:.9} {stream} ")
}

pub fn cri_tag(cut: Cut) -> &'static [u8] {
    if cut == Cut::Continued { b"P " } else { b"F " }
}

#[derive(Debug, PartialEq)]
pub struct CriLine<'a> {
    pub time: &'a [u8],
    pub stream: Stream,
    pub is_partial: bool,
    pub text: &'a [u8],
}

impl<'a> CriLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.strip_suffix(b"\n")?.splitn(4, |byte| *byte == b' ');
        let time = fields.next()?;
        let stream = match fields.next()? {
            b"stdout" => Stream::Stdout,
            b"stderr" => Stream::Stderr,
            _ => return None,
        };
        let is_partial = fields.next().filter(|tag| matches!(*tag, b"F" | b"P"))? == b"P";
        Some(Self { time, stream, is_partial, text: fields.next()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_output_in_any_chunks_is_cut_into_short_pieces_that_add_up_to_it() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let lengths = [0, 1, 80, LONGEST - 1, LONGEST, LONGEST + 1, 3 * LONGEST];
            let lines: Vec<Vec<u8>> =
                (0..rng.usize(1..6)).map(|_| vec![rng.u8(11..); rng.choice(lengths).unwrap()]).collect();
            let output = lines.join(&b'\n');
            let (mut splitter, mut joined) = (Splitter::default(), Vec::new());
            let mut emit = |piece: &[u8], cut| {
                assert!(piece.len() <= LONGEST);
                joined.extend_from_slice(piece);
                joined.extend((cut == Cut::Newline).then_some(b'\n'));
            };
            output.chunks(rng.usize(100..70_000)).for_each(|chunk| splitter.feed(chunk, &mut emit));
            splitter.flush(Cut::EndOfOutput, &mut emit);
            assert!(joined == output, "seed {seed}");
        }
    }
}
