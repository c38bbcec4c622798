package qemu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

func (d *Driver) hardware(spec driver.Spec) []string {
	return slices.Concat(d.processor(), devices(), []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		// Merging pages between guests would let one probe another's memory.
		"-machine", "microvm,acpi=on,rtc=on,pit=off,pic=off,usb=off,pcie=off,mem-merge=off,dump-guest-core=off",
		"-smp", strconv.Itoa(spec.VCPUs),
		"-m", fmt.Sprintf("%dM", spec.RAM()>>20),
	})
}

func (d *Driver) bootArgs() []string {
	args := d.kernelArgs()
	if !d.config.KVM {
		// An emulated guest reads the host's time-stamp counter. On a busy host
		// its attempt to time that counter fails, and it hangs.
		args = append(args, fmt.Sprintf("tsc_early_khz=%d", tscKHz()))
	}
	// QEMU loads the initramfs at the very top of RAM. The default firmware, SeaBIOS, keeps the ACPI
	// tables there since 1.16.3, and the guest then finds no devices if the two happen to overlap.
	return []string{"-bios", "qboot.rom", "-kernel", d.config.Guest.Kernel, "-initrd", d.config.Guest.Initramfs, "-append", strings.Join(args, " ")}
}

func (d *Driver) processor() []string {
	if d.config.KVM {
		// A guest has no use for nested virtualization, a large attack surface.
		return []string{"-accel", "kvm", "-cpu", "host,-vmx,-svm"}
	}
	// Told that string instructions are fast, the guest copies memory with them,
	// and the emulator runs them a byte at a time.
	return []string{"-accel", "tcg,tb-size=64", "-cpu", "max,-erms,-fsrm,-la57,-svm"}
}

func (d *Driver) kernelArgs() []string {
	args := append(vmm.KernelArgs(vmm.ReportingOrder), "rekindle.control=line", "reboot=t", "i8042.nokbd", "initcall_blacklist=pci_arch_init")
	if !d.config.KVM {
		args = append(args, proto.EmulatedFlag)
		// These harden a guest against its own tasks, and are slow to emulate.
		args = append(args, "mitigations=off", "init_on_alloc=0", "rodata=off", "hardened_usercopy=off", "randomize_kstack_offset=off")
		// QEMU 7.2 can leave garbage in the flags after cmpxchg16b, on which the
		// kernel's allocator relies. An interrupt just then is a double fault.
		// Programs still see the instruction. SMAP is one more hardening.
		args = append(args, "clearcpuid=cx16,smap")
	}
	return args
}

func devices() []string {
	// The writable disk dies with the machine, so flushes are ignored. When the
	// host's disk is full the guest gets an error; by default it would be stopped.
	const drive = "if=none,format=raw,file.locking=off,file.filename=/proc/self/fd/%d,"
	return []string{
		"-serial", "stdio",
		"-global", "virtio-mmio.force-legacy=false",

		"-drive", fmt.Sprintf(drive+"id=root,readonly=on", fd(rootFile)),
		"-device", "virtio-blk-device,drive=root",
		"-drive", fmt.Sprintf(drive+"id=disk,cache=unsafe,werror=report", fd(diskFile)),
		// These two may punch holes, which a clone only pretends to do.
		"-device", "virtio-blk-device,drive=disk,discard=off,write-zeroes=off",

		"-chardev", fmt.Sprintf("socket,id=control,fd=%d", fd(controlFile)),
		"-chardev", fmt.Sprintf("socket,id=reset,fd=%d", fd(resetFile)),
		"-device", "virtio-serial-device,max_ports=3",
		"-device", "virtserialport,chardev=control,name=" + proto.SerialPort,
		"-device", "virtserialport,chardev=reset,name=" + proto.ResetPort,

		"-netdev", fmt.Sprintf("socket,id=net,fd=%d", fd(networkFile)),
		// No switch needs to hear from a guest that has been restored.
		"-device", "virtio-net-device,netdev=net,guest_announce=off,mac=" + driver.GuestMAC,

		"-device", "virtio-rng-device",
		"-device", "virtio-balloon-device,free-page-reporting=on",
	}
}

// A role is what a QEMU is started for.
type role int

const (
	booting role = iota
	// saving runs a guest whose RAM is a template's file.
	saving
	// restoring maps that file, or a snapshot's, privately, so that only written pages are copied.
	restoring
)

func (r role) args(spec driver.Spec) []string {
	args := []string{"-chardev", fmt.Sprintf("socket,id=qmp,fd=%d", fd(qmpFile)), "-mon", "chardev=qmp,mode=control"}
	if r == booting {
		return args
	}
	ram := fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=/proc/self/fd/%d,merge=off,dump=off,share=", spec.RAM(), fd(memoryFile))
	args = append(args, "-machine", "memory-backend=ram")
	if r == saving {
		// In a list of processes, it is not to be taken for a task's machine.
		return append(args, "-object", ram+"on", "-name", "process=template")
	}
	// A state that was saved without RAM has no configuration before it, and no description after.
	return append(args, "-object", ram+"off", "-global", "migration.send-configuration=off", "-machine", "suppress-vmdesc=on", "-incoming", "defer")
}
