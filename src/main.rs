//! The `dacapo` binary. No runtime or thread may exist before the keeper is entered, so there is nothing else here.

fn main() {
    std::process::exit(dacapo::cli::main());
}
