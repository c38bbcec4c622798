package choose

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/gvisor"
	"github.com/rekindle-vm/rekindle/runner/driver/qemu"
)

// A candidate is one way to run machines.
type candidate struct {
	// names select it; the last is its alone.
	names []string
	title string
	// emulated marks the one that is no security boundary.
	emulated bool
	// programs are those whose replacement could change whether it boots.
	programs []string
	// open fails at once where something that it needs is plainly missing.
	open func(host) (driver.Driver, error)
	// fix says how to make it work.
	fix string
}

// candidates are in order of preference.
var candidates = []candidate{
	{
		names:    []string{"firecracker"},
		title:    "Firecracker",
		programs: []string{firecracker.Program, firecracker.Jailer},
		open: func(h host) (driver.Driver, error) {
			if err := openKVM(); err != nil {
				return nil, err
			}
			return firecracker.New(firecracker.Config{Guest: h.guest, Dir: h.dir})
		},
		fix: "run as root, with an official release of Firecracker, on Linux 5.10 or later with working KVM",
	},
	{
		names:    []string{"qemu", "qemu-kvm"},
		title:    "QEMU with KVM",
		programs: []string{qemu.Program},
		open: func(h host) (driver.Driver, error) {
			if err := openKVM(); err != nil {
				return nil, err
			}
			return qemu.New(qemu.Config{Guest: h.guest, Dir: h.dir, KVM: true})
		},
		fix: kvmFix,
	},
	{
		names:    []string{"qemu", Emulated},
		title:    "emulated QEMU",
		emulated: true,
		programs: []string{qemu.Program},
		open: func(h host) (driver.Driver, error) {
			return qemu.New(qemu.Config{Guest: h.guest, Dir: h.dir})
		},
		fix: "install QEMU 6.2 or later, then rebuild the guest with `make clean install`",
	},
}

// byName are no VMs, and so never the choice of Auto.
var byName = []candidate{{
	names:    []string{"gvisor"},
	title:    "gVisor",
	programs: []string{gvisor.Program},
	open: func(h host) (driver.Driver, error) {
		return gvisor.New(gvisor.Config{Guest: h.guest, Dir: h.dir})
	},
}}

// named returns the candidates that a name selects.
func named(name string) ([]candidate, error) {
	if name == "" || name == Auto {
		return candidates, nil
	}
	var selected []candidate
	known := []string{Auto}
	for _, c := range slices.Concat(candidates, byName) {
		if slices.Contains(c.names, name) {
			selected = append(selected, c)
		}
		known = append(known, c.names...)
	}
	if len(selected) == 0 {
		slices.Sort(known)
		return nil, fmt.Errorf("this build has no driver %q; use one of %s", name, strings.Join(slices.Compact(known), ", "))
	}
	return selected, nil
}

const (
	kvmDevice = "/dev/kvm"
	kvmFix    = "turn on virtualization in the firmware, or nested virtualization on a cloud machine, and add this user to the group kvm"
)

var hardwareVirtualization = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)\b`)

// openKVM rules KVM out where that takes no boot. Its success proves nothing.
func openKVM() error {
	// Some clouds offer a KVM made of software, on which only special kernels boot.
	if cpus, err := os.ReadFile("/proc/cpuinfo"); err == nil && !hardwareVirtualization.Match(cpus) {
		return errors.New("the processor offers no hardware virtualization")
	}
	f, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("there is no " + kvmDevice)
	} else if err != nil {
		return err
	}
	return f.Close()
}
