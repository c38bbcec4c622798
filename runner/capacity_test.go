package runner

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDefaultsFitTheHost(t *testing.T) {
	for _, host := range []schemas.Size{2 * schemas.GiB, 24 * schemas.GiB, schemas.TiB} {
		for _, given := range []schemas.Size{0, host / 4} {
			memory, vms := defaultLimits(int64(host), given, 0)
			if worst := int64(memory) + int64(vms)*driver.Overhead(int64(memory)/int64(vms), 4*int64(memory)/int64(vms)); worst > int64(host) || memory < host/4 {
				t.Errorf("a host of %s gets %s and %d VMs, which may take %s", host, memory, vms, schemas.Size(worst))
			}
		}
	}
}

func TestAGivenLimitOfVMsIsKept(t *testing.T) {
	if _, vms := defaultLimits(int64(24*schemas.GiB), 0, 1); vms != 1 {
		t.Errorf("--max-vms 1 gives %d", vms)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for flag, cfg := range map[string]Config{
		"--queue": {Queues: []string{"a.b"}}, "--lease": {Lease: time.Millisecond}, "--memory": {Memory: schemas.KiB},
		"--max-vms": {MaxVMs: -1}, "--overcommit": {Overcommit: math.NaN()}, "--allow-net": {AllowNet: []string{"everything"}},
		"--local-images": {LocalImages: []string{"no-such-folder"}}, "--secrets-dir": {SecretsDir: "config.go"},
		"--shared-registry": {SharedRegistries: []string{"https://registry.example.com"}},
	} {
		if err := cfg.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag+":") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestOvercommitPromisesMoreWhileTheHostHasItToSpare(t *testing.T) {
	const gib = int64(schemas.GiB)
	r := newCapacity(Config{Memory: 2 * schemas.GiB, MaxVMs: 10, Overcommit: 2.5})
	if host, err := hostMemory(); err != nil || r.available() < host/1000 {
		t.Errorf("of %d bytes, the host has %d available (%v)", host, r.available(), err)
	}
	for i, step := range []struct {
		why            string
		spare, request int64
		fits           bool
	}{
		{"one task gets no more than there is", 9 * gib, 3 * gib, false},
		{"an empty runner always takes one", 0, 2 * gib, true},
		{"the host is full", gib, 2 * gib, false},
		{"guests have given memory back", 2 * gib, 2 * gib, true},
		{"the factor is the bound", 9 * gib, 2 * gib, false},
		{"the factor is reached", 9 * gib, gib, true},
	} {
		r.available = func() int64 { return step.spare }
		free, _ := r.usage()
		if took := r.reserve(step.request, 0) != nil; took != step.fits || (free >= step.request) != step.fits {
			t.Errorf("step %d, %s: took it: %t, having reported %d bytes free", i, step.why, took, free)
		}
	}
}

func TestALargeCeilingsMarginIsCounted(t *testing.T) {
	const gib = int64(schemas.GiB)
	c := newCapacity(Config{Memory: 4 * schemas.GiB, MaxVMs: 8})
	large := c.reserve(gib, 66*gib)
	if free, _ := c.usage(); free != gib {
		t.Errorf("beside a grant of 1 GiB whose guest needs 2 more for itself, %s are free", schemas.Size(free))
	}
	large.Release()
	if free, _ := c.usage(); free != 4*gib {
		t.Errorf("%s are free at the end", schemas.Size(free))
	}
}
