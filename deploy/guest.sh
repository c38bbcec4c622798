#!/bin/sh
# Makes the files that a VM boots from, out of Debian's cloud kernel. The
# package is only unpacked, never installed, and none of this needs root.
#
#   guest.sh fetch KERNEL_DIR
#   guest.sh vmlinux KERNEL_DIR OUTPUT
#   guest.sh initramfs KERNEL_DIR OUTPUT INIT HELPER
#
# With KERNEL_DEB set, fetch unpacks that file and downloads nothing.
set -eu
umask 022

# Best first. Debian 12 has 6.12 under its own name; it is Debian 13's default.
kernels="linux-image-6.12-cloud-amd64 linux-image-cloud-amd64"
modules="virtio_mmio virtio_blk virtio_console virtio_net virtio-rng vmw_vsock_virtio_transport ext4 overlay"

die() {
	echo "guest: $*" >&2
	exit 1
}

# download [APT_OPTION]... puts the best kernel's package in the current folder.
download() {
	for meta in $kernels; do
		package=$(apt-cache "$@" depends "$meta" 2>/dev/null | awk '/Depends: linux-image/ { print $2; exit }')
		[ -n "$package" ] && apt-get -qq -o APT::Sandbox::User="$(id -un)" "$@" download "$package" && return
	done
	return 1
}

# The system's package lists may be absent or stale, and only root can renew them.
download_with_own_lists() {
	mkdir -p lists/partial cache
	set -- -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache"
	apt-get -qq -o APT::Sandbox::User="$(id -un)" "$@" update || true
	download "$@"
}

fetch() {
	deb=${KERNEL_DEB-}
	if [ -z "$deb" ]; then
		(cd "$work" && command -v apt-get >/dev/null && { download || download_with_own_lists; }) ||
			die "cannot download any of: $kernels. Get Debian's linux-image-VERSION-cloud-amd64 package and run: make KERNEL_DEB=FILE"
		deb=$(echo "$work"/*.deb)
	fi
	dpkg-deb -x "$deb" "$work/out"
	# Debian 13 moved the modules to /usr/lib.
	[ -e "$work/out/lib" ] || ln -s usr/lib "$work/out/lib"
	ls "$work/out/lib/modules" >"$work/out/version" || die "$deb is not a kernel package"
	rm -rf "$kernel"
}

# number FILE OFFSET BYTES prints an unsigned integer from a file.
number() {
	od -An -j "$2" -N "$3" -t "u$3" "$1" | tr -d ' '
}

# The ELF kernel inside a bzImage boots without decompressing itself. The
# offsets are those of the x86 boot protocol; the payload ends with its size.
vmlinux() {
	image=$kernel/boot/vmlinuz-$(cat "$kernel/version")
	start=$((($(number "$image" 0x1f1 1) + 1) * 512 + $(number "$image" 0x248 4)))
	tail -c +$((start + 1)) "$image" | head -c $(($(number "$image" 0x24c 4) - 4)) >"$work/payload"
	case $(od -An -N2 -tx1 "$work/payload") in
	*"28 b5") zstd -dc ;;
	*"fd 37") xz -dc ;;
	*"02 21") lz4 -dc ;;
	*) die "$image is compressed in an unknown way" ;;
	esac <"$work/payload" >"$work/out"
}

# add_module NAME numbers a module after those it depends on, since the init
# loads them in the order of their names.
add_module() (
	pattern=$(echo "$1" | sed 's/[-_]/[-_]/g').ko
	[ -z "$(find "$work/root/modules" -name "??-$pattern")" ] || return 0
	! grep -q "/$pattern\$" "$tree/modules.builtin" || return 0

	file=$(find "$tree/" -name "$pattern" -o -name "$pattern.xz")
	[ -n "$file" ] || die "the kernel in $kernel has no module $1"
	xz -dcf "$file" >"$work/$1.ko"
	for needed in $(tr '\0' '\n' <"$work/$1.ko" | sed -n 's/^depends=//p' | tr , ' '); do
		add_module "$needed"
	done
	count=$(find "$work/root/modules" -type f | wc -l)
	mv "$work/$1.ko" "$work/root/modules/$(printf %02d "$count")-$1.ko"
)

# The archive is not compressed: copying it is quicker than inflating it.
initramfs() {
	tree=$kernel/lib/modules/$(cat "$kernel/version")
	mkdir -p "$work/root/modules"
	install -m 755 "$1" "$work/root/init"
	install -m 755 "$2" "$work/root/helper"
	for module in $modules; do
		add_module "$module"
	done
	find "$work/root" -exec touch -d @0 {} +
	(cd "$work/root" && find . | LC_ALL=C sort | cpio --quiet --reproducible -o -H newc -R 0:0) >"$work/out"
}

[ $# -ge 2 ] || die "usage: guest.sh fetch|vmlinux|initramfs KERNEL_DIR [OUTPUT [INIT HELPER]]"
kernel=$2
output=${3-$kernel}

# The result is renamed into place, so that a VM never boots half a file.
mkdir -p "$(dirname "$output")"
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

case $1 in
fetch) fetch ;;
vmlinux) vmlinux ;;
initramfs) initramfs "$4" "$5" ;;
*) die "unknown step $1" ;;
esac
mv -T "$work/out" "$output"
