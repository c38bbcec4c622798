package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/choose"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// nearOOM prints a line with its memory nearly full, and another once it has been resumed.
// So the time between them holds the taking of its last 2 MiB too.
const nearOOM = `if [ "$REKINDLE_ATTEMPT" = 1 ]; then
	dd if=/dev/zero of=/dev/shm/ballast bs=1M count=125 2>/dev/null
	echo full
	exec dd if=/dev/zero of=/dev/null bs=16M count=1
fi
echo resumed`

func BenchmarkCreate(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	clone := floor(d)
	samples := interleave(scaled(30), d.firstCommand, func() float64 {
		var m *bareVM
		defer func() { m.stop() }()
		return timed(func() { m = clone() })
	})
	compare("create a sandbox and run a first command, ms", samples[0], samples[1], atMost(1.5))
}

func BenchmarkTaskStart(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	samples := interleave(scaled(30), d.firstCommand, func() float64 {
		return d.gaps(schemas.Task{Command: []string{"echo", "up"}}, 1)[0]
	}, func() float64 {
		return d.gaps(schemas.Task{MaxMemory: memory, Command: []string{"sh", "-c", nearOOM}}, 2)[1]
	})
	compare("publish a task, to its first output, ms", samples[1], samples[0], atMost(1.25))
	compare("OOM kill to the next attempt's first output, ms", samples[2], samples[1], atMost(1.5))
}

// gaps publishes a task, and times the wait for each of its lines.
func (d *dev) gaps(task schemas.Task, lines int) (waits []float64) {
	last := time.Now()
	output := d.publish(&task)
	for range lines {
		d.next(output)
		waits, last = append(waits, millis(time.Since(last))), time.Now()
	}
	check(d.b, output.Unsubscribe())
	status, err := d.api.Wait(d.b.Context(), task.ID)
	if check(d.b, err); status.State != schemas.StateSucceeded || len(status.Attempts) != lines {
		d.b.Fatalf("the task ended as %+v", status)
	}
	d.awaitNoVM()
	return waits
}

func BenchmarkBurst(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	clone, n := floor(d), scaled(50)
	atOnce := func(start func() (stop func())) func() float64 {
		return func() float64 {
			stops := make([]func(), n)
			defer func() {
				for _, stop := range stops {
					stop()
				}
				d.awaitNoVM()
			}()
			return timed(func() {
				var starts sync.WaitGroup
				for i := range stops {
					starts.Go(func() { stops[i] = start() })
				}
				starts.Wait()
			})
		}
	}
	samples := interleave(3, atOnce(func() func() {
		box := d.create(schemas.Network{})
		d.exec(box, "echo", "up")
		return func() { check(b, box.Remove(b.Context())) }
	}), atOnce(func() func() { return clone().stop }))
	compare(fmt.Sprintf("%d creates at once, each with a command, ms", n), samples[0], samples[1], atMost(1.5))
}

// BenchmarkDensity leaves the runner's limits at their defaults.
func BenchmarkDensity(b *testing.B) {
	d := newDev(b, rig.Dev(b, b.TempDir()))
	d.warmUp()
	clone, n := floor(d), scaled(270)
	var machines []*bareVM
	var pids []int
	for i := range n {
		machines = append(machines, clone())
		pids = append(pids, machines[i].pid)
	}
	time.Sleep(settling)
	floor, floorCPU := pss(pids...)/float64(n), idleCores(pids...)/float64(n)
	for _, m := range machines {
		m.stop()
	}
	compare(fmt.Sprintf("host memory per idle sandbox of %d, MiB", n), sample{d.idleMemory(n)}, sample{floor}, atMost(1.2))
	note("thousandths of a core for each idle VM\t%s\tfor a bare clone\t%s", round(1000*idleCores(d.processes()...)/float64(n)), round(1000*floorCPU))
}

func BenchmarkCheckpoint(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	box := d.create(schemas.Network{})
	samples := interleave(scaled(100),
		func() float64 { return probed(b, d.exec(box, "/probe", "checkpoint")) },
		func() float64 { return timed(func() { d.exec(box, "true") }) })
	compare("checkpoint of 1 KiB of state, ms", samples[0], samples[1], atMost(1))
}

func BenchmarkDownload(b *testing.B) {
	const mebibytes = 64
	useQEMU(b)
	content := make([]byte, mebibytes<<20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		_, _ = w.Write(content) // wget fails if it gets less.
	}))
	defer server.Close()
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	allowed := fmt.Sprintf("127.0.0.1/32:%d", address.Port())
	d := startDev(b, "--allow-net", allowed)
	d.warmUp()

	withModules, err := os.ReadFile(vmtest.Guest(b).Initramfs)
	check(b, err)
	m := newBareQEMU(d, withModules, "-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-device,netdev=net").boot()
	m.run("for m in /modules/*.ko; do /busybox insmod $m; done; /busybox ifconfig eth0 10.0.2.15")
	box := d.create(schemas.Network{Allow: []string{allowed}})

	// In each guest, the address is the host's loopback.
	const fetch = "busybox wget -q -O /dev/null http://%s:%d/"
	rate := func(f func()) func() float64 { return func() float64 { return mebibytes * 1000 / timed(f) } }
	m.run("/busybox mknod /dev/null c 1 3")
	samples := interleave(scaled(10),
		rate(func() { d.exec(box, "sh", "-c", fmt.Sprintf(fetch, network.HostAlias, address.Port())) }),
		rate(func() { m.run("/" + fmt.Sprintf(fetch, "10.0.2.2", address.Port())) }))
	compare("download into a guest, MiB/s", samples[0], samples[1], atLeast(0.8))
}

// BenchmarkDrivers compares the drivers that work here, and the host itself.
func BenchmarkDrivers(b *testing.B) {
	note("driver\tstart, ms\tidle, MiB\tCPU job, ms\tsystem calls, ms\tfiles, ms")
	jobs := func(run func(job string) string) []sample {
		measure := func(job string) func() float64 { return func() float64 { return probed(b, run(job)) } }
		return interleave(scaled(5), measure("cpu"), measure("syscalls"), measure("files"))
	}
	var probe string
	for _, driver := range workingDrivers(b) {
		d := startDev(b, "--driver", driver)
		d.warmUp()
		start := interleave(scaled(10), d.firstCommand)[0]
		box := d.create(schemas.Network{})
		times := jobs(func(job string) string { return d.exec(box, "/probe", job) })
		d.remove(box)
		note("%s\t%s\t%s\t%s\t%s\t%s", driver, start, round(d.idleMemory(scaled(20))), times[0], times[1], times[2])
		d.Kill(b)
		probe = d.probe
	}
	times := jobs(func(job string) string {
		cmd := exec.Command(probe, job)
		cmd.Dir = b.TempDir()
		return rig.Capture(b, cmd).OK(b)
	})
	note("none\t\t\t%s\t%s\t%s", times[0], times[1], times[2])
}

func workingDrivers(b *testing.B) (names []string) {
	for _, name := range []string{"firecracker", "qemu-kvm", "qemu-tcg", "gvisor"} {
		config := choose.Config{Name: name, Dir: b.TempDir(), Guest: vmtest.Guest(b), Templates: choose.NoTemplates}
		driver, _, err := choose.Open(b.Context(), config)
		if err != nil {
			b.Logf("%s is NOT MEASURED: %v", name, err)
			continue
		}
		check(b, driver.Close())
		names = append(names, name)
	}
	return names
}
