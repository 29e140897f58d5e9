//! A duration that parses is in range, and what is shown of it parses too.
#![no_main]

use dacapo::spec::{Signal, duration};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(parsed) = duration::parse(text) {
        assert!(parsed <= duration::LONGEST);
        duration::parse(&duration::show(parsed)).unwrap();
    }
    let _ = Signal::parse(text);
    let _ = dacapo::policy::simulate::parse_exits(text);
});
