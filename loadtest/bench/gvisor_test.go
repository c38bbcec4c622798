package bench

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/gvisor"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func BenchmarkGVisor(b *testing.B) {
	vmtest.NeedGVisor(b)
	d := startDev(b, "--driver", "gvisor")
	d.warmUp()
	samples := interleave(scaled(30), d.firstCommand, bareRunsc(b))
	compare("create a sandbox and run a first command on gVisor, ms", samples[0], samples[1], atMost(1.3))
}

// bareRunsc times the first output of a container whose root is a folder, and which has no network.
func bareRunsc(b *testing.B) func() float64 {
	bundle, state := b.TempDir(), b.TempDir()
	check(b, os.Mkdir(filepath.Join(bundle, "root"), 0o755))
	unpack := exec.Command("tar", "-x", "-C", filepath.Join(bundle, "root"))
	unpack.Stdin = bytes.NewReader(vmtest.BusyboxTar(b))
	rig.Capture(b, unpack).OK(b)
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: "root"}, Linux: &specs.Linux{},
		Process: &specs.Process{Args: []string{"/bin/echo", "up"}, Cwd: "/"},
	})
	check(b, err)
	check(b, os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o644))
	return func() float64 {
		cmd := exec.Command(gvisor.Program, "--root", state, "--ignore-cgroups", "--network", "none", "run", "--bundle", bundle, schemas.NewID())
		cmd.Stderr = os.Stderr
		output, err := cmd.StdoutPipe()
		check(b, err)
		defer func() { check(b, cmd.Wait()) }()
		return timed(func() {
			check(b, cmd.Start())
			_, err := output.Read(make([]byte, 16))
			check(b, err)
		})
	}
}
