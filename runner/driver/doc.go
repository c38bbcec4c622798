// Package driver is the boundary between the runner and a virtual machine monitor.
//
// # A machine
//
// A machine boots an uncompressed ELF kernel and an initramfs that holds /init, /helper
// and /modules/NN-name.ko, loaded in name order. /dev/vda is the image, as read-only
// ext4. /dev/vdb is a sparse ext4 disk without a journal, whose file has no name and so
// vanishes with the VM. The control connection is to vsock port 1024 under Firecracker,
// and over a pair of virtio serial ports under QEMU. There are also virtio devices for the
// network, entropy and reporting free pages, and a serial console of which the last 16
// KiB are kept.
//
// The VM is larger than the task's ceiling, so that the task meets its cgroup's limit
// before the guest's kernel runs out. The ceiling is rounded up to a class: a multiple
// of 64 MiB, and above that one of eight steps in each doubling. The guest's RAM is the
// class, plus 1/32 of it, 128 MiB, and 1 MiB for each vCPU. The monitor's limit on the
// host is 128 MiB more, less the part of the ceiling that is not granted. The host takes
// back freed runs of 128 KiB or more after two seconds, but not the guest's file cache.
// Under Firecracker the runs are longer above 4 GiB of RAM.
//
// # Adding a driver
//
// Implement [Driver], using package internal/vmm if the monitor is a process, with
// its Tracker for snapshots, and template.Cloner if it can clone machines. Add it to choose/candidates.go, and pass
// the conformance suite:
//
//	make guest
//	REKINDLE_TEST_DRIVER=NAME go test ./runner/driver/conformance
//
// Every test that boots a VM reads that variable, through package vmtest.
package driver
