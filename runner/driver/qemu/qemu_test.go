package qemu_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/qemu"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func emulated(t *testing.T, guest driver.Guest) driver.Driver {
	drv, err := qemu.New(qemu.Config{Guest: guest, Dir: t.TempDir()})
	must(t, err)
	return vmtest.Watch(t, drv)
}

func TestBootFailuresNameTheirCause(t *testing.T) {
	junk := filepath.Join(t.TempDir(), "junk, and more")
	must(t, os.WriteFile(junk, []byte("junk"), 0o600))
	good := vmtest.Guest(t)
	for want, guest := range map[string]driver.Guest{
		"exit status 1: qemu": {Kernel: junk, Initramfs: good.Initramfs},
		"Kernel panic":        {Kernel: good.Kernel, Initramfs: junk},
	} {
		_, err := emulated(t, guest).Start(t.Context(), driver.Spec{RootDisk: good.Initramfs, Disk: driver.MinDisk, VCPUs: 1, Memory: 1})
		if _, ok := errors.AsType[*driver.BootError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a boot error with %q", err, want)
		}
	}
}

// The guest's kernel grows with its RAM. This guest touches little of it.
func TestLargeGuestHasItsMemory(t *testing.T) {
	const memory = 16 << 30
	box, err := vm.Start(t.Context(), emulated(t, vmtest.Guest(t)),
		vm.Config{RootDisk: vmtest.RootDisk(t), VCPUs: 1, Memory: memory, Disk: 64 << 20})
	must(t, err)
	defer func() { must(t, box.Close()) }()

	var out bytes.Buffer
	p, err := box.Run(t.Context(), vm.Command{Args: []string{"awk", "/MemAvailable/ { printf $2 }", "/proc/meminfo"}, Stdout: &out})
	must(t, err)
	_, err = p.Wait(t.Context())
	must(t, err)
	if kib, err := strconv.ParseInt(out.String(), 10, 64); err != nil || kib<<10 < memory {
		t.Errorf("the guest has %s KiB available (%v), want %d", &out, err, memory>>10)
	}
}
