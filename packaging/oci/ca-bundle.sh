#!/usr/bin/env bash
# Prints the authorities in Debian's ca-certificates package. The builder's own bundle may also have private ones,
# which the image's users must not be made to trust.
set -euo pipefail
dpkg --listfiles ca-certificates | grep '^/usr/share/ca-certificates/.*\.crt$' | LC_ALL=C sort | xargs -d '\n' awk 1
