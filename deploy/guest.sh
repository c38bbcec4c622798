#!/bin/sh
# Makes the files that a VM boots from, out of Debian's cloud kernel or of one
# compiled from Debian's source. The packages are only unpacked, never
# installed, and none of this needs root.
#
#   guest.sh fetch KERNEL_DIR
#   guest.sh source SOURCE_DIR
#   guest.sh compile SOURCE_DIR KERNEL_DIR CONFIG
#   guest.sh vmlinux KERNEL_DIR OUTPUT
#   guest.sh initramfs KERNEL_DIR OUTPUT INIT HELPER
#
# With KERNEL_DEB set, fetch unpacks that file and downloads nothing. So does
# source with KERNEL_SOURCE_DEB. KERNEL_JOBS is how many compilers run at once.
set -eu
umask 022
PATH=$PATH:/usr/sbin:/sbin

# Best first. Debian 12 has 6.12 under its own name; it is Debian 13's default.
kernels="linux-image-6.12-cloud-amd64 linux-image-cloud-amd64"
sources="linux-source-6.12"

# Every guest loads these as it boots. Programs look for the last two in /proc/misc before they use them.
boot_modules="virtio_mmio virtio_balloon virtio_blk virtio_console virtio_net virtio-rng vmw_vsock_virtio_transport ext4 overlay tun loop"
# These stay compressed in the guest's memory until something needs them.
later_modules=$(sed 's/#.*//' "$(dirname "$0")/../guest/kernel/modules")

die() {
	echo "guest: $*" >&2
	exit 1
}

# download [APT_OPTION]... puts the first of $wanted that exists in the current
# folder. In place of a name that stands for the newest kernel, it takes that.
download() {
	for name in $wanted; do
		package=$(apt-cache "$@" depends "$name" 2>/dev/null | awk '/Depends: linux-image/ { print $2; exit }')
		apt-get -qq -o APT::Sandbox::User="$(id -un)" "$@" download "${package:-$name}" 2>/dev/null && return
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

# unpack FOLDER PACKAGES FILE VARIABLE unpacks the file, or else a download.
unpack() {
	wanted=$2 deb=$3
	if [ -z "$deb" ]; then
		(cd "$work" && command -v apt-get >/dev/null && { download || download_with_own_lists; }) ||
			die "cannot download any of: $wanted. Get such a package from Debian and run make with $4=FILE"
		deb=$(echo "$work"/*.deb)
	fi
	dpkg-deb -x "$deb" "$1"
}

fetch() {
	unpack "$work/out" "$kernels" "${KERNEL_DEB-}" KERNEL_DEB
	# Debian 13 moved the modules to /usr/lib.
	[ -e "$work/out/lib" ] || ln -s usr/lib "$work/out/lib"
	ls "$work/out/lib/modules" >"$work/out/version" || die "$deb is not a kernel package"
	rm -rf "$kernel"
}

fetch_source() {
	unpack "$work/package" "$sources" "${KERNEL_SOURCE_DEB-}" KERNEL_SOURCE_DEB
	mkdir "$work/out"
	tar -x -C "$work/out" --strip-components 1 -f "$work"/package/usr/src/linux-source-*.tar.xz ||
		die "$deb is not a package of the kernel's source"
	rm -rf "$kernel"
}

kbuild() {
	MAKEFLAGS='' KBUILD_BUILD_USER=rekindle KBUILD_BUILD_HOST=rekindle make -s -C "$kernel" "$@"
}

# compile CONFIG builds in the source's folder, so the next time only what has
# changed is built.
compile() {
	kbuild KCONFIG_ALLCONFIG="$(realpath "$1")" allnoconfig
	if grep '^CONFIG_' "$1" | grep -vxFf "$kernel/.config" >&2; then
		die "the kernel's rules overturned those lines of $1"
	fi
	kbuild -j "${KERNEL_JOBS:-$(nproc)}" vmlinux modules
	kbuild INSTALL_MOD_PATH="$(realpath "$work")/out" INSTALL_MOD_STRIP=1 modules_install
	strip -o "$work/out/vmlinux" "$kernel/vmlinux"
	cp "$kernel/include/config/kernel.release" "$work/out/version"
	rm -rf "$output"
}

# number FILE OFFSET BYTES prints an unsigned integer from a file.
number() {
	od -An -j "$2" -N "$3" -t "u$3" "$1" | tr -d ' '
}

# The ELF kernel inside a bzImage boots without decompressing itself. The
# offsets are those of the x86 boot protocol; the payload ends with its size.
vmlinux() {
	if [ -e "$kernel/vmlinux" ]; then
		install -m 644 "$kernel/vmlinux" "$work/out"
		return
	fi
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

# module_files NAMES lists those modules and all that they need, each after what it needs.
# It leaves out what is built in, and fails if the kernel lacks one.
module_files() {
	# shellcheck disable=SC2086 # It is a list.
	modprobe --dirname "$kernel" --set-version "$version" --config /dev/null --show-depends --all $1 >"$work/needed" ||
		die "the kernel in $kernel lacks modules that guests are promised"
	sed -n 's|^insmod .*/lib/modules/[^/]*/\([^ ]*\).*|\1|p' "$work/needed" | awk '!seen[$0]++'
}

# The init loads /modules/*.ko in the order of their names. /lib/modules is laid
# out as on any host, and its index counts the former as built in.
add_modules() {
	version=$(cat "$kernel/version")
	tree=$kernel/lib/modules/$version later=$work/root/lib/modules/$version
	[ -d "$tree" ] || die "the kernel in $kernel has no modules: run make kernel again, or delete that folder"
	[ -e "$tree/modules.dep.bin" ] || depmod --basedir "$kernel" "$version"
	module_files "$boot_modules" >"$work/boot"
	module_files "$later_modules" >"$work/later"

	mkdir -p "$work/root/modules" "$later"
	nl -n rz -w 2 "$work/boot" | while read -r number file; do
		xz -dcf "$tree/$file" >"$work/root/modules/$number-$(basename "$file" .xz)"
	done
	grep -vxFf "$work/boot" "$work/later" | cpio --quiet -pd -D "$tree" "$(realpath "$later")"
	sed 's/\.xz$//' "$tree/modules.builtin" "$work/boot" >"$later/modules.builtin"
	touch "$later/modules.order" "$later/modules.builtin.modinfo"
	depmod --basedir "$work/root" "$version"
	rm "$later"/modules.symbols*
}

# The archive is not compressed: copying it is quicker than inflating it.
initramfs() {
	add_modules
	install -m 755 "$1" "$work/root/init"
	install -m 755 "$2" "$work/root/helper"
	find "$work/root" -exec touch -d @0 {} +
	(cd "$work/root" && find . | LC_ALL=C sort | cpio --quiet --reproducible -o -H newc -R 0:0) >"$work/out"
}

[ $# -ge 2 ] || die "usage: guest.sh fetch|source|compile|vmlinux|initramfs DIR [OUTPUT [FILE]...]"
kernel=$2
output=${3-$kernel}

# The result is renamed into place, so that a VM never boots half a file.
mkdir -p "$(dirname "$output")"
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

case $1 in
fetch) fetch ;;
source) fetch_source ;;
compile) compile "$4" ;;
vmlinux) vmlinux ;;
initramfs) initramfs "$4" "$5" ;;
*) die "unknown step $1" ;;
esac
mv -T "$work/out" "$output"
