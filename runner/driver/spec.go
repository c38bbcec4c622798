package driver

import (
	"cmp"
	"fmt"
	"math/bits"
)

const mib = 1 << 20

// The bounds of a Spec.
const (
	maxVCPUs = 255
	MinDisk  = 1 * mib
)

// MonitorMemory is what a monitor may use besides the guest's RAM. It is sized
// for the hungriest, QEMU with the code cache of its emulator.
const MonitorMemory = 128 * mib

// Validate reports a Spec that no driver can build.
func (s Spec) Validate() error {
	switch {
	case s.VCPUs < 1 || s.VCPUs > maxVCPUs:
		return fmt.Errorf("a machine has 1 to %d vCPUs, not %d", maxVCPUs, s.VCPUs)
	case s.Memory <= 0:
		return fmt.Errorf("a machine needs memory, not %d bytes", s.Memory)
	case s.Grant < 0 || s.Grant > s.Memory:
		return fmt.Errorf("a machine with %d bytes of memory cannot be granted %d", s.Memory, s.Grant)
	case s.Disk < MinDisk:
		return fmt.Errorf("a machine needs a disk of at least %d bytes, not %d", MinDisk, s.Disk)
	}
	return nil
}

// RAM is the size of the guest's physical memory, a whole number of MiB. It
// leaves the guest's kernel and init enough that commands meet their own limit,
// Memory, before the kernel runs out.
func (s Spec) RAM() int64 {
	const (
		fixed   = 128 * mib // the kernel's image and caches, the initramfs and the init
		perVCPU = 1 * mib
	)
	// Page descriptors take 1/64 of RAM; hash tables and reserves grow with it too.
	memory := class(s.Memory)
	return roundUp(fixed+int64(s.VCPUs)*perVCPU+memory+memory/32, mib)
}

// class rounds memory up, so that machines of nearly one size share a template:
// to 64 MiB, and above that to one of eight steps in each doubling.
func class(memory int64) int64 {
	memory = max(memory, 64*mib)
	return roundUp(memory, int64(1)<<bits.Len64(uint64(memory))/16)
}

func roundUp(n, step int64) int64 { return (n + step - 1) / step * step }

// HostLimit is how many bytes of the host's memory the monitor may use under its Grant.
func (s Spec) HostLimit() int64 {
	return s.RAM() - class(s.Memory) + class(cmp.Or(s.Grant, s.Memory)) + MonitorMemory
}

// Overhead is how many bytes of the host's memory a machine may need beyond its grant.
func Overhead(grant, memory int64) int64 {
	return Spec{VCPUs: 1, Memory: memory, Grant: grant}.HostLimit() - grant
}
