package conformance

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// churn keeps rewriting files in memory and on disk, and checks each against a sum in its own
// variables. It frees memory by the megabyte, and drops its cache so that the disk is read again.
const churn = `
check() { eval "want=\$sum$1"; [ -z "$want" ] || [ "$(md5sum <"$(path $1)")" = "$want" ] || { echo "file $1 differs"; exit 1; }; }
path() { [ $1 -lt 6 ] && echo /dev/shm/$1 || echo /workspace/$1; }
n=0
until [ -e stop ]; do
	n=$((n+1)) i=$((n*5 % 12))
	check $i
	sum=$(head -c $((n*37813 % 300000)) /dev/urandom | tee "$(path $i)" | md5sum); eval "sum$i=\$sum"
	case $((n % 24)) in
	1) cat /bin/busybox /bin/busybox /bin/busybox /bin/busybox >/dev/shm/ballast;;
	5) rm /dev/shm/ballast;;
	9|17) sync; echo 1 >/proc/sys/vm/drop_caches;;
	esac
	echo $n
done
sync; echo 1 >/proc/sys/vm/drop_caches
for i in $(seq 0 11); do check $i; done
echo "up to $n"`

// increments takes snapshots of a guest that never rests, with restores between them.
func (s *suite) increments(t *testing.T) {
	snapshots := 21
	if os.Getenv("REKINDLE_TEST_LARGE") != "" {
		snapshots = 50
	}
	v := s.travel(t, vm.Config{VCPUs: 1, Memory: 512 * mib, Grant: 64 * mib, Disk: 64 * mib}, churn)
	for i := 1; i <= snapshots; i++ {
		v.awaitOutput(t)
		if i%16 == 0 {
			v.move(t)
			continue
		}
		captured := v.capture(t, i == 1 || i == 20) // the second builds on nothing, in a restored machine
		if i == 3 {
			must(t, v.Pause()) // as a lapsed lease would, at any moment
			time.AfterFunc(100*time.Millisecond, func() { _ = v.Resume() })
		}
		if v.resume(t, captured); i%7 != 0 { // what is not stored is in the next
			v.save(t, captured)
		}
	}
	v.move(t)
	expectCounting(t, "the command", v.finish(t), "\n")

	// Only now is there surely time for a report of free pages, which Firecracker maps anew.
	defer v.background(t, "sleep 3600")()
	// The first megabytes go into the gaps that the churn has left, which are too small to be reported.
	v.output(t, "for _ in $(seq 20); do cat /bin/busybox; done >/dev/shm/ballast")
	v.snapshot(t)
	v.freed = 0
	v.output(t, "rm /dev/shm/ballast")
	eventually(t, "a snapshot has let go of freed memory", func() bool {
		time.Sleep(time.Second)
		v.snapshot(t)
		return v.freed > 1000
	})
	mappings := strings.Count(procFile(monitor(t), "maps"), "\n")
	if t.Logf("the monitor has %d mappings", mappings); mappings > 1000 {
		t.Error("free pages split its memory into too many")
	}
}

// outside stands for the whole Internet: every name is one address, where a server accepts and says nothing.
type outside struct{ accepted chan net.Conn }

func (outside) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("1.2.3.4")}, nil
}

func (o outside) DialContext(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	o.accepted <- theirs
	return ours, nil
}

// afterRestore saves a machine that booted, with RAM above 4 GiB, while it waits on a connection.
func (s *suite) afterRestore(t *testing.T) {
	const script = `echo; wget -qO- http://example.org/ 2>/dev/null || true; echo ended; until [ -e stop ]; do sleep 0.1; done`
	world := outside{make(chan net.Conn, 1)}
	v := s.withoutTemplates().travel(t, vm.Config{
		VCPUs: 1, Memory: 3584 * mib, Grant: 64 * mib, Disk: 64 * mib,
		Network: network.Config{Rules: []schemas.NetRule{{Domain: "example.org"}}, Dialer: world, Resolver: world},
	}, script)
	server := <-world.accepted
	go io.Copy(io.Discard, server) //nolint:errcheck // It ends with the machine.
	v.output(t, "cp /bin/busybox /dev/shm; cp /bin/busybox .")
	if v.AwaitIdle(t.Context(), time.Millisecond) {
		t.Error("it counts as idle with a connection open")
	}
	captured := v.capture(t, false)
	v.resume(t, captured)
	if v.save(t, captured); len(captured.State.Network.Open) != 1 {
		t.Errorf("the snapshot names the connections %v", captured.State.Network.Open)
	}

	time.Sleep(2 * time.Second) // which the guest's clock must make up for
	random := map[string]bool{}
	for range 2 {
		must(t, v.Close())
		<-v.process.Done()
		printed := v.out.size.Load()
		v.restore(t)
		random[v.output(t, "head -c 16 /dev/urandom | md5sum")] = true
		eventually(t, "the reader has seen its connection end", func() bool { return v.out.size.Load() > printed })
	}
	if !v.AwaitIdle(t.Context(), time.Minute) {
		t.Error("it does not count as idle once its connection has ended")
	}
	if len(random) != 2 {
		t.Error("two restores of one snapshot drew the same random bytes")
	}
	before := time.Now().Unix()
	if now := v.number(t, "date +%s"); now < before-1-int64(v.startup.Seconds()/4) || now > time.Now().Unix() {
		t.Errorf("it is %d in the guest, and %d on the host", now, before)
	}

	v.move(t)
	v.expect(t, "cmp /bin/busybox /dev/shm/busybox; cmp /bin/busybox busybox; echo same", "same")
	go func() { // The address was allowed only by the name, which is not looked up again.
		server := <-world.accepted
		_, _ = io.WriteString(server, "42")
		_ = server.Close()
	}()
	v.expect(t, "nc 1.2.3.4 80", "42")
}

// noSnapshots checks that a driver without them says why.
func (s *suite) noSnapshots(t *testing.T) {
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: 16 * mib, Disk: 64 * mib})
	if _, err := g.Capture(t.Context(), vm.CaptureOptions{}); err == nil || !strings.Contains(err.Error(), "has no snapshots") {
		t.Errorf("a capture gave %v", err)
	}
	g.expect(t, "echo alive", "alive")
}
