//! The `dacapo` binary. No runtime or thread may exist before the keeper is entered, so there is nothing else here.

/// The static build carries the binary that has only `run`, so that one file is all that an image needs.
#[cfg(embeds_run_only)]
const RUN_ONLY_BINARY: Option<&[u8]> = Some(include_bytes!(env!("DACAPO_RUN_ONLY")));
#[cfg(not(embeds_run_only))]
const RUN_ONLY_BINARY: Option<&[u8]> = None;

fn main() {
    // The library is compiled once for both kinds of build, so only this file can tell.
    if cfg!(target_feature = "crt-static") {
        dacapo::sys::name_service::use_no_modules();
    }
    std::process::exit(dacapo::cli::main(RUN_ONLY_BINARY));
}
