//! Any bytes, in any chunks, are messages or an error.
#![no_main]

use dacapo::keeper::protocol::{Report, Request};
use dacapo::sys::channel::Frames;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut requests, mut reports) = (Frames::default(), Frames::default());
    for chunk in bytes.chunks(1 + bytes.len() % 37) {
        requests.extend(chunk);
        reports.extend(chunk);
        while let Ok(Some(_)) = requests.take::<Request>() {}
        while let Ok(Some(_)) = reports.take::<Report>() {}
    }
    let _ = dacapo::keeper::handover::Handover::parse(bytes);
});
