//! Any output comes back whole from the CRI format.
#![no_main]

use dacapo::logs::line::{CriLine, Cut, Splitter, cri_tag};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = CriLine::parse(bytes);
    let output = bytes.repeat(1 + usize::from(bytes.first().copied().unwrap_or_default()));
    let (mut splitter, mut read_back) = (Splitter::default(), Vec::new());
    let mut emit = |text: &[u8], cut| {
        let written = [b"TIME stdout ", cri_tag(cut), text, b"\n"].concat();
        read_back.extend_from_slice(CriLine::parse(&written).unwrap().text);
        read_back.extend((cut == Cut::Newline).then_some(b'\n'));
    };
    output.chunks(1 + bytes.len() * 7).for_each(|chunk| splitter.feed(chunk, &mut emit));
    splitter.flush(Cut::EndOfOutput, &mut emit);
    assert_eq!(read_back, output);
});
