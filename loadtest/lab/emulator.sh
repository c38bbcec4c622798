# shellcheck shell=sh disable=SC2154
# An emulated AMD host, whose virtualization QEMU emulates too. The script that
# reads this sets $here to this folder, $build to the build's, and $work to its own.

die() {
	echo "lab: $*" >&2
	exit 1
}

# add_module NAME adds a module to the list that boot.sh loads, after those it needs.
add_module() (
	[ ! -e "$work/boot/$1.ko" ] || return 0
	pattern=$(echo "$1" | sed 's/[-_]/[-_]/g').ko
	file=$(find "$build/kernel/lib/modules/" -name "$pattern" -o -name "$pattern.xz")
	[ -n "$file" ] || return 0 # it is built in
	xz -dcf "$file" >"$work/boot/$1.ko"
	for needed in $(tr '\0' '\n' <"$work/boot/$1.ko" | sed -n 's/^depends=//p' | tr , ' '); do
		add_module "$needed"
	done
	echo "/$1.ko" >>"$work/boot/modules"
)

# The guests may have the tuned kernel, which cannot be a host's. The jailer
# cannot pivot away from an initramfs, so that only leads to a disk.
make_boot_files() {
	"$here/../../deploy/guest.sh" vmlinux "$build/kernel" "$work/vmlinux"
	install -D "$(command -v busybox)" "$work/boot/bin/busybox"
	install "$here/boot.sh" "$work/boot/init"
	for module in virtio_pci virtio_blk ext4 tun kvm-amd; do
		add_module "$module"
	done
	(cd "$work/boot" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
}

# emulate KERNEL_ARGUMENTS [QEMU_OPTION]... runs a host, and prints its console.
#
# Firecracker looks for features that the model EPYC has. QEMU 7.2 corrupts the
# flags in cmpxchg16b, which makes kernels panic at random, nested ones too, so
# cx16 is off. The emulator can also lose a timer's interrupt, and the host then
# sleeps until another comes, so its console is sent a byte every second.
emulate() {
	arguments=$1
	shift
	while sleep 1 && printf ' '; do :; done | timeout --foreground 2h qemu-system-x86_64 -nodefaults -no-user-config -display none \
		-machine q35 -accel tcg -cpu EPYC,+svm,+npt,-cx16,check=off -smp "${LAB_CPUS:-1}" -m "${LAB_MEMORY:-4G}" \
		-kernel "$work/vmlinux" -initrd "$work/initramfs" \
		-append "console=ttyS0 loglevel=3 panic=-1 mitigations=off nowatchdog no_timer_check $arguments" \
		-device virtio-rng-pci -serial stdio "$@"
}
