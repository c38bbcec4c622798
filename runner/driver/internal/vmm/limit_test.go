package vmm

import (
	"os/exec"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

func TestAGrantHoldsWithoutACgroup(t *testing.T) {
	for grant, want := range map[int64]driver.Cause{16 << 20: driver.HostOOM, 512 << 20: driver.Halted} {
		cmd := exec.Command("/bin/sh", "-c", "read -r _; exec dd if=/dev/zero of=/dev/null bs=450M count=20 status=none")
		begin, err := cmd.StdinPipe()
		must(t, err)
		runDir, err := NewRunDir(t.TempDir())
		must(t, err)
		p, err := runDir.start(cmd, driver.Spec{VCPUs: 1, Memory: 1 << 30, Grant: 16 << 20}, nil, nil)
		must(t, err)
		must(t, p.Grant(grant))
		must(t, begin.Close())
		if exit := p.Wait(); exit.Cause != want {
			t.Errorf("with a grant of %d bytes it ended as %+v", grant, exit)
		}
		must(t, p.Destroy())
	}
}
