#!/bin/sh
# Succeeds if a kernel really boots on this machine's KVM. On some machines
# /dev/kvm opens, and every guest then hangs. If not, it prints why, and what to do.
#
#   kvm-works.sh VMLINUX [SECONDS]
set -eu

kernel=${1:?usage: kvm-works.sh VMLINUX [SECONDS]}
seconds=${2:-30}

no() {
	echo "$*"
	exit 1
}

grep -qwE 'vmx|svm' /proc/cpuinfo ||
	no "the processor offers no virtualization; turn that on in the firmware, or choose a cloud machine with nested virtualization"
[ -e /dev/kvm ] ||
	no "there is no /dev/kvm; load the module kvm_intel or kvm_amd, or give this container the device"
{ [ -r /dev/kvm ] && [ -w /dev/kvm ]; } ||
	no "$(id -un) may not open /dev/kvm; run \`sudo usermod -aG kvm $(id -un)\` and log in again"
command -v qemu-system-x86_64 >/dev/null ||
	no "QEMU, which tests KVM, is missing; install qemu-system-x86"

# A kernel that misses its root file system has done all the rest of booting.
said=$(timeout -s KILL "$seconds" qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot \
	-machine microvm -accel kvm -cpu host -m 128 -serial stdio \
	-kernel "$kernel" -append 'console=ttyS0 quiet panic=-1 reboot=t no_timer_check cryptomgr.notests' </dev/null 2>&1) || true
case $said in
*'Unable to mount root fs'*) ;;
*) no "no guest booted on KVM within $seconds seconds; if this machine is a VM, check its nested virtualization. QEMU's last line: $(echo "${said:-none}" | tail -n 1)" ;;
esac
