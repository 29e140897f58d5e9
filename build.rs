//! Names the run-only build, and has the linker lay out a release so that little of it is resident.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |variable, value| env::var(variable).is_ok_and(|found| found == value);
    let has_feature = |name| env::var_os(format!("CARGO_FEATURE_{name}")).is_some();
    // Features only ever add, so a build with all of them is the whole binary.
    if has_feature("RUN_ONLY") && !has_feature("CONTAINERS") && !has_feature("KUBERNETES") {
        println!("cargo::rustc-cfg=run_only");
    }
    // Only this target is sure to be linked by LLD, and the order was recorded on it.
    if !is("PROFILE", "release") || !is("TARGET", "x86_64-unknown-linux-gnu") {
        return;
    }
    let root = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    for script in ["function-order.ld", "data-order.ld"] {
        println!("cargo::rustc-link-arg-bins=-T{root}/packaging/{script}");
    }
    if env::var("HOST") == env::var("TARGET") && glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let text = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
