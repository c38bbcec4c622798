package firecracker

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// BenchmarkLaunch times a clone's start until its monitor listens, in turns with a Firecracker
// that has no jail. That part needs no KVM, so it runs at the host's own speed anywhere.
func BenchmarkLaunch(b *testing.B) {
	dir := b.TempDir()
	d, err := New(Config{Dir: dir})
	if err != nil {
		b.Skip(err)
	}
	empty := filepath.Join(dir, "empty")
	if err := os.WriteFile(empty, nil, 0o644); err != nil {
		b.Fatal(err)
	}
	launchJailed := func() (socket string, stop func() error, _ error) {
		m, err := d.launch(b.Context(), driver.Spec{VCPUs: 1, Memory: 128 << 20}, func(j *jail) (err error) {
			j.tracker.Disk, err = j.addScratch(diskFile)
			return errors.Join(err, j.share("a file", empty, rootFile), j.share("a file", empty, memoryFile), j.share("a file", empty, stateFile))
		})
		if err != nil {
			return "", nil, err
		}
		return m.jail.path(apiSocket), m.Destroy, nil
	}
	launchBare := func() (socket string, stop func() error, _ error) {
		socket = filepath.Join(dir, apiSocket)
		cmd := exec.Command(d.program, "--api-sock", socket)
		return socket, func() error {
			_, _ = cmd.Process.Kill(), cmd.Wait() // which reports the kill
			return os.Remove(socket)
		}, cmd.Start()
	}
	timed := func(launch func() (string, func() error, error)) float64 {
		time.Sleep(100 * time.Millisecond) // The kernel is still freeing the last one's namespaces.
		began := time.Now()
		socket, stop, err := launch()
		if err != nil {
			b.Fatal(err)
		}
		err = newAPI(b.Context(), socket).awaitSocket()
		took := time.Since(began)
		if err := errors.Join(err, stop()); err != nil {
			b.Fatal(err)
		}
		return took.Seconds() * 1000
	}
	var jailed, bare float64
	for b.Loop() {
		jailed += timed(launchJailed)
		bare += timed(launchBare)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(jailed/float64(b.N), "ms/jailed")
	b.ReportMetric(bare/float64(b.N), "ms/bare")
}
