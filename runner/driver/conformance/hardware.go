package conformance

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// hardware tries every device of one machine, and ends by halting it.
func (s *suite) hardware(t *testing.T) {
	const disk = 3 << 30
	payload := make([]byte, 512<<10) // larger than any ring or socket buffer on the way
	_, err := rand.NewChaCha8([32]byte{}).Read(payload)
	must(t, err)
	url, reach := serve(t, payload)

	g := s.boot(t, vm.Config{VCPUs: 2, Memory: 32 * mib, Disk: disk, Network: reach, State: payload})
	exchange := func(t *testing.T) {
		if g.output(t, "cat /run/rekindle/state") != string(payload) {
			t.Error("bytes changed on the control stream")
		}
		if g.output(t, "wget -q -O - "+url) != string(payload) {
			t.Error("bytes changed on the link")
		}
	}

	t.Run("Streams", exchange)
	t.Run("VCPUs", func(t *testing.T) { g.expect(t, "nproc", "2") })
	t.Run("MAC", func(t *testing.T) { g.expect(t, "ip link show eth0 | awk '/ether/ { print $2 }'", driver.GuestMAC) })
	t.Run("Disk", func(t *testing.T) { checkDisk(t, g, disk) })
	t.Run("Changes", func(t *testing.T) { checkChanges(t, g) })
	t.Run("Entropy", func(t *testing.T) { g.expect(t, "head -c 64 /dev/random | wc -c", "64") })
	halt, lastWords := "kill 1", "signal"
	if s.linux() {
		t.Run("Devices", func(t *testing.T) { checkDevices(t, g) })
		halt, lastWords = "mknod /dev/kernel-log c 1 11; echo '<0>last words' >/dev/kernel-log; reboot -f", "last words"
	}
	t.Run("Confinement", checkConfinement)
	t.Run("Pause", func(t *testing.T) {
		checkPause(t, g)
		exchange(t)
	})
	t.Run("Clock", func(t *testing.T) { checkClock(t, g) })
	t.Run("Halt", func(t *testing.T) {
		_, _, err := g.try(t, halt+"; sleep 600")
		if exit := lostAs(t, err, driver.Halted); !strings.Contains(exit.Console, lastWords) {
			t.Errorf("the console lacks what the guest printed:\n%s", exit.Console)
		}
	})
}

// serve offers a download on loopback. It returns the URL as a guest sees it,
// and the network that reaches it alone.
func serve(t *testing.T, content []byte) (string, network.Config) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if _, err := w.Write(content); err != nil {
			t.Errorf("serve the guest: %v", err)
		}
	}))
	t.Cleanup(server.Close)
	addr := netip.MustParseAddrPort(server.Listener.Addr().String())
	loopback := netip.PrefixFrom(addr.Addr(), 32)
	return fmt.Sprintf("http://%s:%d/", network.HostAlias, addr.Port()), network.Config{
		Rules:    []schemas.NetRule{{Prefix: loopback, Port: addr.Port()}},
		AllowNet: []network.Range{{Prefix: loopback, Port: addr.Port()}},
	}
}

func checkDisk(t *testing.T, g guest, size int64) {
	if free := g.number(t, "stat -f -c %a /") * g.number(t, "stat -f -c %S /"); free < size*95/100 || free > size {
		t.Errorf("%d bytes are free on a new disk of %d", free, size)
	}
}

func checkDevices(t *testing.T, g guest) {
	g.expect(t, "cat /sys/class/misc/hw_random/rng_current", "virtio_rng.0")
	g.expect(t, "cat /sys/block/vda/ro /sys/block/vdb/ro | xargs", "1 0")
	g.expect(t, "brctl addbr br0; ls /sys/class/net | xargs", "br0 eth0 lo") // its module is loaded on demand
	g.output(t, "cp /bin/busybox /copy; sync; echo 3 >/proc/sys/vm/drop_caches; cmp /bin/busybox /copy")
}

// checkChanges scans again and again while processes start and end, as a shell script's do.
func checkChanges(t *testing.T, g guest) {
	defer g.background(t, "while :; do /bin/true | /bin/true; done")()
	for i := range 5 {
		text := fmt.Sprint("written before scan ", i)
		g.output(t, "echo "+text+" >/written")
		var changes strings.Builder
		must(t, g.Changes(t.Context(), &changes))
		if !strings.Contains(changes.String(), text) {
			t.Fatalf("the changed files lack %q", text)
		}
	}
}

// checkPause pauses the machine with two commands under way. One makes no
// system calls, and so would run on if only the guest's kernel stopped.
func checkPause(t *testing.T, g guest) {
	defer g.background(t, "while :; do :; done")()
	done := make(chan string, 1)
	go func() {
		out, _, err := g.try(t, "sleep 1; echo awake")
		done <- fmt.Sprint(out, err)
	}()
	must(t, g.Pause())
	must(t, g.Pause())
	must(t, g.Resume()) // which leaves one
	before := cpuTime(monitor(t))
	select {
	case out := <-done:
		t.Fatalf("a paused guest finished a command: %q", out)
	case <-time.After(2 * time.Second):
	}
	if used := cpuTime(monitor(t)) - before; used > 100*time.Millisecond {
		t.Errorf("a paused guest ran for %v", used)
	}
	must(t, g.Resume())
	if out := <-done; out != "awake\n<nil>" {
		t.Errorf("the command that was paused gave %q", out)
	}
}

// checkClock catches a guest that has misjudged its clock's rate. However slow
// the host is, the guest's time lies between the host's on either side of it.
func checkClock(t *testing.T, g guest) {
	const slack = 100 * time.Millisecond
	read := func() (before time.Time, uptime time.Duration, after time.Time) {
		before = time.Now()
		seconds, _, _ := strings.Cut(g.output(t, "cat /proc/uptime"), " ")
		uptime, err := time.ParseDuration(seconds + "s")
		must(t, err)
		return before, uptime, time.Now()
	}
	before1, first, after1 := read()
	time.Sleep(time.Second)
	before2, second, after2 := read()
	if got, least, most := second-first, before2.Sub(after1), after2.Sub(before1); got < least-slack || got > most+slack {
		t.Errorf("%v passed in the guest, but between %v and %v on the host", got, least, most)
	}
}

// memoryLimit checks that the smallest size of guest has room for the most that
// its commands may use: they meet their cgroup's limit, not the kernel's.
func (s *suite) memoryLimit(t *testing.T) {
	const memory = 64 * mib
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: memory, Disk: 1 << 30})
	if free := g.number(t, "awk '/MemAvailable/ { print $2 }' /proc/meminfo") << 10; free < memory+16*mib {
		t.Errorf("the guest has only %d bytes available", free)
	}
	_, exit, err := g.try(t, "dd if=/dev/zero bs=256M count=1 | sleep 600") // the full pipe makes dd keep its memory
	must(t, err)
	if !exit.OOM {
		t.Errorf("a command that took four times the limit ended as %+v", exit)
	}
	g.expect(t, "echo alive", "alive")
	if s.linux() {
		g.expect(t, "dmesg | grep -o 'constraint=[A-Z_]*' | sort -u", "constraint=CONSTRAINT_MEMCG")
	}
}
