#!/bin/sh
# Installs the official release of Firecracker and its jailer, unless that or a
# later one is there. The given kernel must boot on this machine's KVM. If the
# script fails, it says why and what to do.
#
#   install-firecracker.sh [--keep] VMLINUX
#
# With --keep, an older release is reported and not replaced, as other programs may use it.
# FIRECRACKER_RELEASES names a mirror, and FIRECRACKER_BIN another folder on PATH.
set -eu

version=v1.16.1
releases=${FIRECRACKER_RELEASES:-https://github.com/firecracker-microvm/firecracker/releases/download}
bin=${FIRECRACKER_BIN:-/usr/local/bin}
keep=false
[ "${1-}" != --keep ] || { keep=true && shift; }
kernel=${1:?usage: install-firecracker.sh [--keep] VMLINUX}

release=$version-$(uname -m)
archive=firecracker-$release.tgz
PATH=$PATH:/usr/sbin:/sbin

give_up() {
	echo "setup: Firecracker $version was not installed: $*" >&2
	echo "setup: Rekindle also runs on QEMU. To install Firecracker, run: $0 $kernel" >&2
	exit 1
}

# version_of PROGRAM prints the release of a program on PATH, or nothing.
version_of() {
	"$1" --version 2>/dev/null | awk 'NR == 1 && $2 ~ /^v[0-9]/ { print $2 }'
}

up_to_date() {
	found=$(version_of firecracker)
	[ "$found" = "$(version_of jailer)" ] && printf '%s\n' "$version" "$found" | sort --version-sort --check=quiet
}

# describe PROGRAM
describe() {
	path=$(command -v "$1") || { echo "$1 is not on PATH" && return; }
	found=$(version_of "$1")
	echo "$path is ${found:-of no known release}"
}

download() {
	curl --fail --silent --show-error --location --connect-timeout 15 --max-time 300 \
		--output "$work/$1" "$releases/$version/$1" || give_up "cannot download $releases/$version/$1; FIRECRACKER_RELEASES may name a mirror"
}

# as_owner runs a command as someone who may write to the folder.
as_owner() {
	if [ -w "$bin" ] || [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

! up_to_date || exit 0
if $keep && { command -v firecracker || command -v jailer; } >/dev/null; then
	give_up "$(describe firecracker) and $(describe jailer). Rekindle needs both in one release, $version or later"
fi
why=$("$(dirname "$0")/kvm-works.sh" "$kernel") || give_up "$why"

command -v curl >/dev/null || give_up "curl is missing"
work=$(mktemp -d) || give_up "cannot make a temporary folder"
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

echo "setup: KVM works here; installing Firecracker $version in $bin"
download "$archive"
download "$archive.sha256.txt"
published=$(awk '{ print $1; exit }' "$work/$archive.sha256.txt")
actual=$(sha256sum <"$work/$archive" | awk '{ print $1 }')
[ "$actual" = "$published" ] || give_up "$archive does not match its published checksum"

for program in firecracker jailer; do
	tar -xzOf "$work/$archive" "release-$release/$program-$release" >"$work/$program" ||
		give_up "cannot unpack $program from $archive"
done
as_owner install -D -m 755 -t "$bin" "$work/firecracker" "$work/jailer" || give_up "cannot write to $bin; FIRECRACKER_BIN may name another folder on PATH"
hash -r
up_to_date || give_up "it is in $bin, but $(describe firecracker) and $(describe jailer). Put $bin first on PATH"
