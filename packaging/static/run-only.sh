#!/usr/bin/env bash
# Builds dist/dacapo-run-only, the static binary that has only `run`. PROFILE=dev skips the optimiser.
# Any arguments go to the compiler.
set -euo pipefail
cd "$(dirname "$0")/../.."
profile=${PROFILE:-release}
profile=${profile/#release/run-only}

# A binary that can be loaded anywhere would have to write 200 KiB of addresses into its memory at each start.
flags=(-C target-feature=+crt-static -C relocation-model=static)
# These take a fifth off its size. They need LLD, which Rust links with on this processor alone.
if [[ $profile == run-only && $(uname -m) == x86_64 ]]; then
    flags+=(-C "llvm-args=-enable-machine-outliner=always -machine-outliner-reruns=2")
    flags+=(-C "link-arg=-Wl,-O2,--icf=all,--no-eh-frame-hdr" -C "link-arg=-T$PWD/packaging/static/run-only.ld")
fi
cargo rustc --locked --profile "$profile" --bin dacapo --no-default-features --features run-only -- "${flags[@]}" "$@"
install -D -s "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/dacapo" dist/dacapo-run-only
