#!/usr/bin/env bash
# Builds the Debian package. It needs dpkg-dev. DEBEMAIL and DEBFULLNAME name the maintainer.
# Usage: build.sh [BINARY [FOLDER]]
set -euo pipefail
repo=$(realpath "$(dirname "$0")/../..")
(($#)) || cargo build --locked --release --manifest-path "$repo/Cargo.toml"
binary=${1:-${CARGO_TARGET_DIR:-$repo/target}/release/dacapo}
out=${2:-$repo/dist}
version=$("$binary" --version | cut -d' ' -f2)
maintainer="${DEBFULLNAME:-dacapo developers} <${DEBEMAIL:-dacapo@example.org}>"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

umask 022
root=$work/debian/dacapo
share=$root/usr/share
copy() { install -D -m 644 -t "$@"; }
generate() { "$binary" "${@:2}" | install -D -m 644 /dev/stdin "$share/$1"; }

install -D -s "$binary" "$root/usr/bin/dacapo"
install -d "$root/etc/dacapo/conf.d" "$share/man/man1"
copy "$root/etc/dacapo" "$repo/config/dacapo.toml"
copy "$root/lib/systemd/system" "$repo"/systemd/*.service
copy "$share/dacapo" "$repo/packaging/prometheus/alerts.yml" "$repo/packaging/grafana/dashboard.json"
copy "$share/doc/dacapo" "$repo"/docs/*.md "$repo/packaging/deb/copyright"
generate dacapo/schema.json schema
generate bash-completion/completions/dacapo completions bash
generate zsh/vendor-completions/_dacapo completions zsh
generate fish/vendor_completions.d/dacapo.fish completions fish
"$binary" man-pages "$share/man/man1"
printf 'dacapo (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
    "$version" "$version" "$maintainer" "$(date -R -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")" >"$work/debian/changelog"
copy "$share/doc/dacapo" "$work/debian/changelog"
gzip -9n "$share"/man/man1/* "$share/doc/dacapo/changelog"

install -D -t "$root/DEBIAN" "$repo"/packaging/deb/{postinst,prerm,postrm}
echo /etc/dacapo/dacapo.toml >"$root/DEBIAN/conffiles"
sed "s/@MAINTAINER@/$maintainer/" "$repo/packaging/deb/control" >"$work/debian/control"
(
    cd "$work"
    dpkg-shlibdeps "$root/usr/bin/dacapo"
    dpkg-gencontrol -P"$root"
    cd "$root"
    find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums
)
mkdir -p "$out"
package=$out/dacapo_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
