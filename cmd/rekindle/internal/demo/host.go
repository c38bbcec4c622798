package demo

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/research/trial"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/choose"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// host is what the demo finds out and prepares once, for all its runners.
type host struct {
	// dir is the daemon's.
	dir    string
	driver *template.Driver
	// driverName is for a runner's --driver.
	driverName string
	// bootTime is how long a test guest took to boot, which tells how slow the host is.
	bootTime time.Duration
}

// openHost chooses a driver, and begins to build the tasks' template. The caller closes the driver.
func openHost(ctx context.Context, dir, driverName string) (*host, error) {
	guest, err := driver.FindGuest()
	if err != nil {
		return nil, err
	}
	h, began := &host{dir: dir}, time.Now()
	// The daemon finds the choice in this folder, and need not boot a test guest again.
	chosen, why, err := choose.Open(ctx, choose.Config{Name: driverName, MayEmulate: true, Dir: filepath.Join(dir, "vms"), Templates: h.templates()})
	if err != nil {
		return nil, fmt.Errorf("choose a driver: %w", err)
	}
	h.driver, h.driverName, h.bootTime = chosen, chosen.Name(), time.Since(began)
	if strings.HasPrefix(why, "emulated") { // which a runner does only if it is told to
		h.driverName = choose.Emulated
	}
	// A template mounts nothing, so any file is a root disk.
	chosen.Build(driver.Spec{RootDisk: guest.Initramfs, Disk: driver.MinDisk, VCPUs: 1, Memory: int64(trial.MaxMemory)})
	return h, nil
}

func (h *host) templates() string { return filepath.Join(h.dir, "templates") }

// awaitTemplate returns once the build is over, so that every VM is a clone. If ctx ends, it abandons the build.
func (h *host) awaitTemplate(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = h.driver.Close() })() // it is closed again, and any error reported then
	h.driver.Wait()
}
