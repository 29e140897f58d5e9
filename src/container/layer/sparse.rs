//! Files with holes, in the three forms that GNU tar gives them in a PAX archive.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use super::pax::{Records, number};
use crate::container::headers::{BLOCK, LARGEST_HEADER};

/// The size with the holes, if the entry is such a file.
pub fn size(records: &Records<'_>) -> Option<u64> {
    records.number("GNU.sparse.realsize").or_else(|| records.number("GNU.sparse.size"))
}

pub fn write(content: &mut impl Read, records: &Records<'_>, size: u64, mut file: File) -> io::Result<()> {
    let map = if records.number("GNU.sparse.major") == Some(1) {
        read_map(content)?
    } else if let Some(list) = records.get("GNU.sparse.map") {
        numbers(list.split(|byte| *byte == b','))?
    } else {
        let parts = records.0.iter().filter(|(key, _)| matches!(*key, b"GNU.sparse.offset" | b"GNU.sparse.numbytes"));
        numbers(parts.map(|(_, value)| *value))?
    };
    let mut end = 0;
    for part in map.chunks(2) {
        let &[offset, length] = part else { return Err(malformed()) };
        end = offset.checked_add(length).filter(|next| end <= offset && *next <= size).ok_or_else(malformed)?;
        file.seek(SeekFrom::Start(offset))?;
        if io::copy(&mut content.take(length), &mut file)? != length {
            return Err(malformed());
        }
    }
    file.set_len(size)
}

/// The map fills whole blocks before the data. It has a number on each line: a count, and so many offsets and lengths.
fn read_map(content: &mut impl Read) -> io::Result<Vec<u64>> {
    let (mut text, mut lines) = (Vec::new(), 0);
    while text.len() < LARGEST_HEADER {
        let mut block = [0; BLOCK];
        content.read_exact(&mut block)?;
        lines += memchr::memchr_iter(b'\n', &block).count() as u64;
        text.extend(block);
        let mut fields = text.split(|byte| *byte == b'\n');
        let wanted = fields.next().and_then(number).and_then(|count| count.checked_mul(2)).ok_or_else(malformed)?;
        if lines > wanted {
            return numbers(fields.take(wanted as usize));
        }
    }
    Err(io::Error::other("its map of holes is larger than 1 MiB"))
}

fn numbers<'a>(fields: impl Iterator<Item = &'a [u8]>) -> io::Result<Vec<u64>> {
    fields.map(|field| number(field).ok_or_else(malformed)).collect()
}

fn malformed() -> io::Error {
    io::Error::other("its map of holes is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_that_does_not_fit_its_file_is_refused() {
        let unpack = |map: &str| {
            let records = Records(vec![(b"GNU.sparse.map", map.as_bytes())]);
            write(&mut &b"abcd"[..], &records, 10, tempfile::tempfile().unwrap())
        };
        unpack("0,2,8,2").unwrap();
        for map in ["0", "x,1", "9,2", "4,2,5,2", "0,5", "18446744073709551615,2"] {
            assert_eq!(unpack(map).unwrap_err().to_string(), "its map of holes is malformed", "{map}");
        }
    }
}
