#!/bin/sh
# Succeeds if a kernel really boots on this machine's KVM. On some machines
# /dev/kvm opens, and every guest then hangs.
#
#   kvm-works.sh VMLINUX [SECONDS]
set -eu

kernel=${1:?usage: kvm-works.sh VMLINUX [SECONDS]}

grep -qwE 'vmx|svm' /proc/cpuinfo && [ -r /dev/kvm ] && [ -w /dev/kvm ] || exit 1

# A kernel that misses its root file system has done all the rest of booting.
timeout -s KILL "${2:-30}" qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot \
	-machine microvm -accel kvm -cpu host -m 128 -serial stdio \
	-kernel "$kernel" -append 'console=ttyS0 quiet panic=-1 reboot=t no_timer_check cryptomgr.notests' </dev/null 2>/dev/null |
	grep -q 'Unable to mount root fs'
