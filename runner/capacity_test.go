package runner

import (
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDefaultsFitTheHost(t *testing.T) {
	for _, host := range []schemas.Size{2 * schemas.GiB, 24 * schemas.GiB, schemas.TiB} {
		for _, given := range []schemas.Size{0, host / 4} {
			memory, vms := fit(int64(host), given, 0)
			if worst := int64(memory) + int64(vms)*vm.Overhead(int64(memory)/int64(vms)); worst > int64(host) || memory < host/4 {
				t.Errorf("a host of %s gets %s and %d VMs, which may take %s", host, memory, vms, schemas.Size(worst))
			}
		}
	}
}

func TestAGivenLimitOfVMsIsKept(t *testing.T) {
	if _, vms := fit(int64(24*schemas.GiB), 0, 1); vms != 1 {
		t.Errorf("--max-vms 1 gives %d", vms)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for flag, cfg := range map[string]Config{
		"--queue": {Queues: []string{"a.b"}}, "--lease": {Lease: time.Millisecond}, "--memory": {Memory: schemas.KiB},
		"--max-vms": {MaxVMs: -1}, "--allow-net": {AllowNet: []string{"everything"}},
		"--local-images": {LocalImages: []string{"no-such-folder"}}, "--secrets-dir": {SecretsDir: "config.go"},
	} {
		if err := cfg.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag+":") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
