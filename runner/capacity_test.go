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
	for _, host := range []int64{2 << 30, 24 << 30, 1 << 38} {
		given := schemas.Size(host / 4)
		vms := int64(defaultMaxVMs(usableMemory(host), given))
		if worst := int64(given) + vms*driver.Overhead(int64(given)/vms, 4*int64(given)/vms); worst > host {
			t.Errorf("a host of %s gets %d VMs for %s, which may take %s", schemas.Size(host), vms, given, schemas.Size(worst))
		}

		for _, grant := range []int64{16 * mib, 100 * mib, 512 * mib, host / 3} {
			c, worst := newCapacity(Config{HostMemory: schemas.Size(usableMemory(host)), MaxVMs: 1 << 20}), int64(0)
			for free, _, _ := c.usage(); free >= grant; free, _, _ = c.usage() {
				r := c.reserve(grant, min(4*grant, c.perVM))
				if r == nil {
					t.Fatalf("%d bytes are reported free, and %d do not fit", free, grant)
				}
				worst += driver.Spec{VCPUs: 1, Memory: r.ceiling, Grant: grant}.HostLimit()
			}
			if worst > host/10*9 || worst < host/3 {
				t.Errorf("on a host of %s, VMs of %s may take %s", schemas.Size(host), schemas.Size(grant), schemas.Size(worst))
			}
		}
	}
}

func TestAGivenLimitOfVMsIsKept(t *testing.T) {
	if cfg, err := (Config{MaxVMs: 1}).withLimits(); cfg.MaxVMs != 1 || err != nil {
		t.Errorf("--max-vms 1 gives %d, %v", cfg.MaxVMs, err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for flag, cfg := range map[string]Config{
		"--queue": {Queues: []string{"a.b"}}, "--lease": {Lease: time.Millisecond}, "--memory": {Memory: schemas.KiB},
		"--max-vms": {MaxVMs: -1}, "--overcommit": {Overcommit: math.NaN()}, "--allow-net": {AllowNet: []string{"everything"}},
		"--local-images": {LocalImages: []string{"no-such-folder"}}, "--secrets-dir": {SecretsDir: "config.go"},
		"--host-memory": {HostMemory: schemas.GiB, Memory: schemas.GiB}, "--shared-registry": {SharedRegistries: []string{"https://registry.example.com"}},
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
		free, _, _ := r.usage()
		if took := r.reserve(step.request, 0) != nil; took != step.fits || (free >= step.request) != step.fits {
			t.Errorf("step %d, %s: took it: %t, having reported %d bytes free", i, step.why, took, free)
		}
	}
}

func TestALargeCeilingsMarginIsCounted(t *testing.T) {
	const gib = int64(schemas.GiB)
	c := newCapacity(Config{Memory: 4 * schemas.GiB, MaxVMs: 8})
	large := c.reserve(gib, 66*gib)
	if free, _, _ := c.usage(); free != gib {
		t.Errorf("beside a grant of 1 GiB whose guest needs 2 more for itself, %s are free", schemas.Size(free))
	}
	large.Release()
	if free, _, _ := c.usage(); free != 4*gib {
		t.Errorf("%s are free at the end", schemas.Size(free))
	}
}
