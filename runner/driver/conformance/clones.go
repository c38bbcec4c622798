package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// cloner starts nothing but clones, and leaves no build running beside them.
type cloner struct {
	*template.Driver
	// prepared says which kind of template they are of, where there is a choice.
	prepared bool
}

func (c cloner) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	clones := c.Clones
	if !c.prepared {
		spec.Setup = nil
	} else if spec.Setup != nil {
		clones = c.PreparedClones
	}
	c.Build(spec)
	c.Wait()
	c.Prepare(spec)
	c.Wait()
	before := clones()
	m, err := c.Driver.Start(ctx, spec)
	if _, can := c.Driver.Driver.(template.Cloner); can && err == nil && clones() == before {
		return nil, errors.Join(errors.New("the machine is no clone of its template"), m.Destroy())
	}
	return m, err
}

// clonesDiffer has one clone leave a secret wherever it can, and looks for it in the next.
func (s *suite) clonesDiffer(t *testing.T) {
	const identity = "head -c 16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id; hostname"
	secret := rand.Text()
	config := vm.Config{Hostname: "first", VCPUs: 1, Memory: 16 * mib, Disk: 64 * mib, State: []byte(secret)}
	first := s.boot(t, config)
	theirs := strings.Split(first.output(t, identity), "\n")
	first.output(t, "cd /run/rekindle; tee /file /tmp/file /dev/shm/file /dev/kmsg <state; sync")
	if !memoryHolds(t, monitor(t), secret) {
		t.Fatal("the search of a monitor's memory misses what is there")
	}
	must(t, first.Close())

	config.Hostname, config.State = "second", nil
	second := s.boot(t, config)
	for i, line := range strings.Split(strings.TrimSpace(second.output(t, identity)), "\n") {
		if line == theirs[i] {
			t.Errorf("both clones printed %q", line)
		}
	}
	second.expect(t, "hostname; find /file /tmp /dev/shm /run/rekindle/state -type f 2>/dev/null || true", "second")
	if memoryHolds(t, monitor(t), secret) {
		t.Error("a clone's memory holds the secret of the one before")
	}
	checkTime(t, second)
}

// checkTime allows for the time that it takes to set the clock, during the start.
func checkTime(t *testing.T, g guest) {
	before := time.Now()
	now := time.Unix(g.number(t, "date +%s"), 0)
	if earliest := before.Add(-g.startup - time.Second); now.Before(earliest) || now.After(time.Now()) {
		t.Errorf("it is %v in the guest, and %v on the host", now, before)
	}
}

// diskBound writes past the end of a disk that the clone believes to be larger.
// It reads back, because Firecracker drops such a write without an error.
func (s *suite) diskBound(t *testing.T) {
	const (
		blocks = 64 * mib / 4096
		kept   = `echo mark | dd of=/dev/vdb bs=4096 seek=%d conv=sync,fsync 2>/dev/null || true
			dd if=/dev/vdb bs=4096 skip=%[1]d count=1 iflag=direct 2>/dev/null | grep -c mark || true`
	)
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: 16 * mib, Disk: blocks * 4096})
	g.output(t, "mknod /dev/vdb b $(tr : ' ' </sys/block/vdb/dev)")
	g.expect(t, fmt.Sprintf(kept, blocks-1), "1")
	g.expect(t, fmt.Sprintf(kept, blocks), "0")
}

// freedMemory has a guest use memory and free it. That must not harm the
// template, which shows in that the next machine is still a clone.
func (s *suite) freedMemory(t *testing.T) {
	const used = 64 * mib
	config := vm.Config{VCPUs: 1, Memory: 512 * mib, Disk: 64 * mib}
	g := s.boot(t, config)
	pid := monitor(t)
	g.output(t, fmt.Sprintf("dd if=/dev/zero of=/dev/shm/ballast bs=1M count=%d", used/mib))
	full := anonymous(pid)
	g.output(t, "rm /dev/shm/ballast")
	eventually(t, "the host has most of the memory back", func() bool { return anonymous(pid) < full-used*2/3 })
	t.Logf("the monitor held %d MiB, and now holds %d", full/mib, anonymous(pid)/mib)

	const reuse = "cp /bin/busybox /dev/shm; cmp /bin/busybox /dev/shm/busybox"
	g.output(t, reuse)
	s.boot(t, config).output(t, reuse)
}

// anonymous is how many bytes a process and its descendants hold that no disk backs.
func anonymous(pid int) (bytes int64) {
	for _, pid := range processTree(pid) {
		for _, key := range []string{"RssAnon", "RssShmem"} {
			kib, _ := strconv.ParseInt(strings.Trim(status(pid, key), " kB"), 10, 64) // One that has ended holds none.
			bytes += kib << 10
		}
	}
	return bytes
}
