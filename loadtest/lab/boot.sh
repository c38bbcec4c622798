#!/bin/busybox sh
# shellcheck shell=dash
# The emulated host's initramfs: it loads the modules and moves to the disk.
# LAB_INIT comes from the kernel's arguments.
set -eu

busybox mkdir -p /dev /disk
busybox mount -t devtmpfs dev /dev
while read -r module; do
	busybox insmod "$module"
done </modules
busybox mount -t ext4 /dev/vda /disk
exec busybox switch_root /disk "$LAB_INIT"
