package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// forks goes on from a base: first as it is, and then under the changes of a guest that never rests, its queues included.
func (s *suite) forks(t *testing.T) {
	world := outside{make(chan net.Conn)}
	v := s.travel(t, vm.Config{
		VCPUs: 1, Memory: 512 * mib, Grant: 128 * mib, Disk: 64 * mib,
		Network: network.Config{Rules: []schemas.NetRule{{Domain: "example.org"}}, Dialer: world, Resolver: world},
	}, churn)
	download := func() {
		t.Helper()
		go func() {
			server := <-world.accepted
			_, _ = server.Write(make([]byte, 300_000)) // the guest counts them
			_ = server.Close()
		}()
		v.expect(t, "nc example.org 80 | wc -c", "300000")
	}
	v.output(t, "for _ in $(seq 5); do cat /bin/busybox; done >/dev/shm/shared")
	// Frozen programs run on, even if nobody waits for that.
	frozen, err := v.Capture(t.Context(), vm.CaptureOptions{Freeze: true})
	must(t, err)
	impatient, giveUp := context.WithCancel(t.Context())
	giveUp()
	_, _ = frozen.Continue(impatient)
	v.awaitOutput(t)
	v.awaitOutput(t)

	v.leave(t)
	v.unpackBase(t)
	v.restore(t)
	for range 2 {
		download()
		v.awaitOutput(t)
		v.move(t)
	}
	download()
	v.expect(t, "for _ in $(seq 5); do cat /bin/busybox; done | cmp - /dev/shm/shared; echo same", "same")
	if !mapsFile(monitor(t), v.base.Memory) {
		t.Error("the machine does not share the memory of its base")
	}
	expectCounting(t, "the command", v.finish(t), "\n")
}

// unpackBase makes a base of the last snapshot.
func (v *traveller) unpackBase(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	v.base, v.baseRef = &driver.Base{Memory: filepath.Join(dir, "memory"), Disk: filepath.Join(dir, "disk")}, v.ref
	create := func(name string, size int64) snapshot.Target {
		file, err := os.Create(name)
		must(t, err)
		t.Cleanup(func() { must(t, file.Close()) })
		must(t, errors.Join(file.Chmod(0o644), file.Truncate(size)))
		return snapshot.Target{WriterAt: file, Size: size}
	}
	ram := driver.Spec{VCPUs: v.config.VCPUs, Memory: v.config.Memory}.RAM()
	must(t, snapshot.Unpack(v.store.Pages(t.Context(), v.ref), create(v.base.Memory, ram), create(v.base.Disk, v.config.Disk)))
}

// mapsFile goes by the inode, since a jail gives the file another name.
func mapsFile(pid int, name string) bool {
	var stat unix.Stat_t
	return unix.Stat(name, &stat) == nil && strings.Contains(procFile(pid, "maps"), fmt.Sprintf(" %d ", stat.Ino))
}
