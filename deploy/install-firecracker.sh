#!/bin/sh
# Installs the official release of Firecracker and its jailer, if they are
# missing and the given kernel boots on this machine's KVM. Rekindle also runs
# on QEMU, so a failure is reported and the exit status is still 0.
#
#   install-firecracker.sh VMLINUX
#
# FIRECRACKER_RELEASES names a mirror, and FIRECRACKER_BIN another folder on PATH.
set -eu

version=v1.16.1
releases=${FIRECRACKER_RELEASES:-https://github.com/firecracker-microvm/firecracker/releases/download}
bin=${FIRECRACKER_BIN:-/usr/local/bin}
kernel=${1:?usage: install-firecracker.sh VMLINUX}

release=$version-$(uname -m)
archive=firecracker-$release.tgz
PATH=$PATH:/usr/sbin:/sbin

give_up() {
	echo "setup: Firecracker was not installed: $*" >&2
	echo "setup: going on with QEMU; to try again, run: $0 $kernel" >&2
	exit 0
}

download() {
	curl --fail --silent --show-error --location --connect-timeout 15 --max-time 300 \
		--output "$work/$1" "$releases/$version/$1" || give_up "cannot download $releases/$version/$1"
}

# as_owner runs a command as someone who may write to the folder.
as_owner() {
	if [ -w "$bin" ] || [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

if command -v firecracker >/dev/null && command -v jailer >/dev/null; then
	exit 0
fi
"$(dirname "$0")/kvm-works.sh" "$kernel" || exit 0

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
as_owner install -D -m 755 -t "$bin" "$work/firecracker" "$work/jailer" || give_up "cannot write to $bin"
