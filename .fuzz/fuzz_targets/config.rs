//! Any text is a spec, or a report that can be shown.
#![no_main]

use dacapo::config::{Input, Origin, Source};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let source = Source { path: "/fuzz.toml".into(), text: text.to_owned() };
    let origin = Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false };
    let loaded = Input { origin, daemon_flags: Vec::new() }.replay();
    assert!(loaded.spec.is_some() || loaded.report.render(false).contains("error"));
});
