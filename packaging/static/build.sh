#!/usr/bin/env bash
# Builds dist/dacapo, which needs no library or any other file. PROFILE=dev skips the optimiser.
# Static glibc has no NSS modules, so this build knows only the users in /etc/passwd.
set -euo pipefail
cd "$(dirname "$0")/../.."
profile=${PROFILE:-release}

packaging/static/run-only.sh
export DACAPO_RUN_ONLY=$PWD/dist/dacapo-run-only
# Only main.rs and the link differ from a usual build.
cargo rustc --locked --profile "$profile" --bin dacapo -- -C target-feature=+crt-static --cfg embeds_run_only
install -D -s "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/dacapo" dist/dacapo
echo dist/dacapo
