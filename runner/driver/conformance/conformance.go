// Package conformance is the one test suite that every VM driver passes.
package conformance

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
)

// waitTimeout bounds each wait. It allows for a busy host that is itself emulated.
const waitTimeout = 5 * time.Minute

const mib = 1 << 20

// Open opens the driver under test on a folder, as a runner does when it starts.
type Open func(dir string) (*template.Driver, error)

// Run checks a driver with real machines. Most are clones, as they are in use.
//
// It takes any child of the test process for a monitor, so its test must not
// be parallel. It also runs that test again in another process, to kill it.
func Run(t *testing.T, open Open) {
	if dir := os.Getenv(ownerDirVariable); dir != "" {
		actAsOwner(t, open, dir)
		return
	}
	s := &suite{open: open, dir: awkwardDir(t), rootDisk: vmtest.RootDisk(t), test: t.Name()}
	drv, err := open(s.dir)
	must(t, err)
	s.driver, s.cold = cloner{Driver: drv}, drv.Driver
	prepared := *s
	prepared.driver = cloner{Driver: drv, prepared: true}
	type check struct {
		name string
		run  func(*testing.T)
	}
	checks := []check{
		{"Booted", func(t *testing.T) { s.withoutTemplates().hardware(t) }},
		{"Changes", prepared.changes},
		{"RestoredFiles", prepared.restoredFiles},
		{"Reconnect", s.reconnect},
		{"Requests", s.requests},
		{"FreedMemory", s.freedMemory},
		{"MemoryLimit", s.memoryLimit},
		{"Growth", prepared.growth},
		{"GrantIsEnforced", s.grantIsEnforced},
		{"KilledMonitor", s.killedMonitor},
		{"HostOOM", s.hostOOM},
		{"Destroy", s.destroy},
		{"CancelledStart", s.cancelledStart},
		{"FailedStart", s.failedStart},
		{"KilledOwner", s.killedOwner},
	}
	if _, clones := s.cold.(template.Cloner); clones {
		checks = append(checks, check{"Cloned", prepared.hardware}, check{"ClonesDiffer", prepared.clonesDiffer}, check{"DiskBound", s.diskBound})
	}
	if _, err := drv.SnapshotKind(); err == nil {
		checks = append(checks, check{"Increments", s.increments}, check{"AfterRestore", prepared.afterRestore}, check{"Forks", prepared.forks})
	} else {
		checks = append(checks, check{"NoSnapshots", s.noSnapshots})
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			s.forbidLeaks(t)
			c.run(t)
		})
	}
}

type suite struct {
	open     Open
	driver   driver.Driver
	cold     driver.Driver // boots every machine
	dir      string
	rootDisk string
	test     string // the name of the test that called Run
}

// linux reports whether guests run Linux on virtual devices. gVisor has neither.
func (s *suite) linux() bool { return s.driver.Name() != "gvisor" }

func (s suite) withoutTemplates() *suite {
	s.driver = s.cold
	return &s
}

// awkwardDir is too long for a socket's path, and needs quoting in most syntaxes.
func awkwardDir(t *testing.T) string {
	return filepath.Join(t.TempDir(), "a,b=c d", strings.Repeat("long", 30))
}

func smallSpec(rootDisk string) driver.Spec {
	return driver.Spec{RootDisk: rootDisk, Disk: 64 * mib, VCPUs: 1, Memory: 16 * mib}
}

// start boots a small machine whose init is left waiting.
func (s *suite) start(t *testing.T) driver.Machine {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel() // which must not end the machine
	m, err := vmtest.Watch(t, s.driver).Start(ctx, smallSpec(s.rootDisk))
	must(t, err)
	t.Cleanup(func() { must(t, m.Destroy()) })
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
