//! What an env file gives can be put in an environment.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (name, value) in dacapo::config::env_file::parse(text).unwrap_or_default() {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
    }
});
