#!/bin/sh
# Runs suite.sh on a host whose KVM works: this one if possible, and otherwise
# an emulated AMD machine, whose virtualization QEMU emulates too.
#
#   run.sh BUILD_DIR
#
# LAB_CPUS and LAB_MEMORY size the emulated host. LAB_DRIVERS and LAB_ONLY
# narrow the run. LAB_BENCH names benchmarks to run, at a tenth of their size, in place of the tests.
#
# For QEMU with KVM and for Firecracker, the suite runs the driver conformance tests and
# the demo. For Firecracker it also checks that `--driver auto` picks it, that its jail
# is complete, and that nothing is left after kill -9. Firecracker is skipped unless it
# and its jailer are on PATH. The emulated host needs no root. Its times are not
# those of hardware.
set -eu
umask 022

here=$(dirname "$0")
build=$(cd "${1:?usage: run.sh BUILD_DIR}" && pwd)
data=$build/share/rekindle
kvm_works=$here/../../deploy/kvm-works.sh
PATH=$PATH:/usr/sbin:/sbin

# shellcheck source=loadtest/lab/emulator.sh
. "$here/emulator.sh"

# The jailer needs root, which anyone can be in the emulated host.
if "$kvm_works" "$data/vmlinux" >/dev/null && { [ "$(id -u)" -eq 0 ] || ! command -v firecracker >/dev/null; }; then
	echo "lab: KVM works here, so the tests run directly"
	exec "$here/suite.sh" "$build"
fi

work=$(mktemp -d "$build/lab/host.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
root=$work/root

# add_program NAME copies a program from PATH, with the libraries that it loads.
add_program() {
	program=$(command -v "$1") || die "$1 is missing; run: make setup-test"
	install -D "$program" "$root/usr/bin/$1"
	ldd "$program" 2>/dev/null | grep -o '/[^ ]*' | while read -r library; do
		install -D "$library" "$root$library"
	done
}

make_disk() {
	for name in busybox qemu-system-x86_64 mke2fs; do
		add_program "$name"
	done
	if command -v valkey-server >/dev/null; then add_program valkey-server; else add_program redis-server; fi
	if command -v firecracker >/dev/null && command -v jailer >/dev/null; then
		add_program firecracker
		add_program jailer
	fi
	# QEMU's firmware, and its emulator, which Debian builds as a plug-in.
	for file in /usr/share/qemu/*.bin /usr/share/qemu/*.rom /usr/share/seabios/bios*.bin /usr/lib/*/qemu/accel-tcg-x86_64.so; do
		[ ! -e "$file" ] || install -D -m 644 "$file" "$root$file"
	done
	install -D -t "$root/lab" "$here/suite.sh" "$here/init.sh" "$kvm_works"
	install -D -t "$root/build/lab" "$build"/lab/*.test
	[ -z "${LAB_BENCH-}" ] || install -t "$root/build/lab" "$build/lab/probe"
	install -D -t "$root/build/bin" "$build/bin/rekindle"
	cp -R "$build/share" "$root/build"
	mke2fs -q -t ext4 -O ^has_journal -d "$root" "$work/disk" 16G >/dev/null
}

echo "lab: KVM is not usable here, so the tests run in an emulated AMD host"
make_boot_files
make_disk

# The second serial port carries the suite's exit status.
emulate "LAB_INIT=/lab/init.sh LAB_DRIVERS=\"${LAB_DRIVERS-}\" LAB_ONLY=${LAB_ONLY-} LAB_BENCH=${LAB_BENCH-}" -no-reboot \
	-drive "file=/dev/fd/3,if=virtio,format=raw,cache=unsafe" -serial "file:$work/status" 3<>"$work/disk"

status=$(tr -dc 0-9 <"$work/status")
[ -n "$status" ] || die "the emulated host stopped before its tests ended"
exit "$status"
