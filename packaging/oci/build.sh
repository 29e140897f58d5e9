#!/usr/bin/env bash
# Builds the image as an OCI archive, with umoci and no container engine. The Containerfile makes the same.
# Usage: build.sh [STATIC_BINARY [FOLDER]]
set -euo pipefail
repo=$(realpath "$(dirname "$0")/../..")
binary=${1:-$repo/$("$repo/packaging/static/build.sh")}
out=${2:-$repo/dist}
version=$("$binary" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

umask 022
install -D "$binary" "$work/root/usr/bin/dacapo"
install -D -m 644 -t "$work/root/etc" "$repo"/packaging/oci/{passwd,group}
install -d -m 1777 "$work/root/tmp"
(cd / && cp -a --parents usr/share/zoneinfo "$work/root")
install -d "$work/root/etc/ssl/certs"
"$repo/packaging/oci/ca-bundle.sh" >"$work/root/etc/ssl/certs/ca-certificates.crt"
tar -C "$work/root" --owner=0 --group=0 --sort=name -cf "$work/layer.tar" .

image=$work/layout:$version
umoci init --layout "$work/layout"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$work/layer.tar"
umoci config --image "$image" --config.user 65532:65532 --config.env PATH=/usr/bin \
    --config.entrypoint dacapo --config.cmd --help
mkdir -p "$out"
tar -C "$work/layout" -cf "$out/dacapo-$version.oci.tar" .
echo "$out/dacapo-$version.oci.tar"
