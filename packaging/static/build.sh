#!/usr/bin/env bash
# Builds dist/dacapo, which needs no library or any other file. PROFILE=dev skips the optimiser.
# Static glibc has no NSS modules, so this build knows only the users in /etc/passwd.
set -euo pipefail
cd "$(dirname "$0")/../.."
profile=${PROFILE:-release}
target=${CARGO_TARGET_DIR:-target}

# Only the last step, the link, differs from a usual build.
build() {
    cargo rustc --locked --bin dacapo "$@" -C target-feature=+crt-static
}

small=${profile/#release/run-only}
build --profile "$small" --no-default-features --features run-only --
install -D -s "$target/${small/#dev/debug}/dacapo" dist/dacapo-run-only

DACAPO_RUN_ONLY=$PWD/dist/dacapo-run-only build --profile "$profile" -- --cfg embeds_run_only
install -s "$target/${profile/#dev/debug}/dacapo" dist/dacapo
echo dist/dacapo
