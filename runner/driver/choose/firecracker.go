package choose

import (
	"errors"
	"os"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

const (
	tunDevice          = "/dev/net/tun"
	installFirecracker = "where KVM works, run `deploy/install-firecracker.sh build/share/rekindle/vmlinux` in the checkout, " +
		"or put firecracker and jailer from one official release on PATH"
)

// diagnoseFirecracker reports each of its needs, where opening the driver stops
// at the first that is not met.
func diagnoseFirecracker() []Check {
	program, programErr := driver.FindProgram(firecracker.Program)
	jailer, jailerErr := driver.FindProgram(firecracker.Jailer)
	_, tunErr := os.Stat(tunDevice)
	var rootErr error
	if os.Geteuid() != 0 {
		rootErr = errors.New("this user is not root")
	}
	checks := []Check{
		Check{Name: "Firecracker's program", Detail: program, Fix: installFirecracker}.unless(programErr),
		Check{Name: "Firecracker's jailer", Detail: jailer, Fix: "it comes with Firecracker's program, and must be of the same release"}.unless(jailerErr),
		Check{Name: "Firecracker's user", Detail: "root", Fix: "only root may start the jailer: run as root, or stay with QEMU"}.unless(rootErr),
		Check{Name: "Firecracker's tap", Detail: tunDevice, Fix: "modprobe tun; give a container the device " + tunDevice}.unless(tunErr),
	}
	if programErr != nil || jailerErr != nil {
		return checks
	}
	return append(checks, diagnoseRelease(program))
}

func diagnoseRelease(program string) Check {
	release, err := vmm.Release(program)
	if err == nil {
		err = firecracker.CheckRelease(release)
	}
	return Check{Name: "Firecracker's release", Detail: release, Fix: installFirecracker}.unless(err)
}
