package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

func BenchmarkGrowth(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	run := func(first schemas.Size, job string) func() float64 {
		return func() float64 { return d.gaps(schemas.Task{Memory: first, Command: []string{"/probe", job}}, 1)[0] }
	}
	samples := interleave(scaled(10), run(memory, "grow"), run(ceiling, "grow"), run(memory, "leap"), run(ceiling, "leap"))
	compare("a task that grows from 128 to 512 MiB, 20 at a time, ms", samples[0], samples[1], atMost(1.1))
	compare("the same, all at once, ms", samples[2], samples[3], atMost(1.1))
}

// BenchmarkSnapshotOverhead runs its two tasks side by side. Taking turns would not do, since
// a shared host's speed changes by far more in five minutes than snapshots may cost.
func BenchmarkSnapshotOverhead(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	duration := time.Duration(scaled(300)) * time.Second
	start := func(every schemas.Interval) *nats.Subscription {
		return d.publish(&schemas.Task{
			Memory: ceiling, SnapshotEvery: every, Command: []string{"/probe", "work"}, Env: map[string]string{"WORK_FOR": duration.String()},
		})
	}
	perRound := func(output *nats.Subscription) sample {
		message, err := output.NextMsg(duration + rig.Timeout)
		check(b, err)
		return sample{probed(b, strings.Fields(string(message.Data))[0])}
	}
	with, without := start(schemas.DefaultSnapshotEvery*schemas.Interval(scaled(10))/10), start(schemas.Off)
	compare("a round of work in a five-minute task with 200 MiB, with snapshots, ms", perRound(with), perRound(without), atMost(1.02))
}

func BenchmarkRestore(b *testing.B) {
	d := startDev(b)
	d.warmUp()
	samples := interleave(scaled(10), d.restore, func() float64 { return d.gaps(schemas.Task{Command: []string{"echo", "up"}}, 1)[0] })
	compare("restore with 100 MiB in use, from its monitor's death to first output, ms", samples[0], samples[1], atMost(2))
}

func (d *dev) restore() float64 {
	ctx, task := d.b.Context(), schemas.Task{Memory: 2 * memory, SnapshotEvery: schemas.Interval(5 * time.Second), Command: []string{"/probe", "hold"}}
	output := d.publish(&task)
	d.next(output)
	filled := time.Now()
	rig.Eventually(d.b, "it has a snapshot", func() bool {
		status, err := d.api.Status(ctx, task.ID)
		return err == nil && status.Snapshot != nil && status.Snapshot.Time.After(filled)
	})
	monitor := d.OnlyMonitor(d.b)
	took := timed(func() {
		check(d.b, syscall.Kill(monitor, syscall.SIGKILL))
		for d.next(output).Header.Get(schemas.AttemptHeader) == "1" {
			continue
		}
	})
	status, err := d.api.Cancel(ctx, task.ID)
	if check(d.b, errors.Join(err, output.Unsubscribe())); status.Attempts[1].BeganWith != schemas.FromSnapshot {
		d.b.Fatalf("it was not restored: %+v", status.Attempts)
	}
	d.awaitNoVM()
	return took
}

// BenchmarkSnapshot has two guests of 512 MiB hold 200, of which ours changes 20 before each snapshot.
func BenchmarkSnapshot(b *testing.B) {
	const changed = 20
	useQEMU(b)
	d := startDev(b)
	d.warmUp()
	saveBare := bareSnapshots(d)
	d.Kill(b)
	change, capture := ourSnapshots(d)
	var sizes sample
	pauses := interleave(scaled(20), func() float64 {
		change()
		pause, stored := capture()
		sizes = append(sizes, float64(stored)/float64(schemas.MiB))
		return millis(pause)
	}, saveBare)
	compare("a snapshot's stored size, against 1.2 times the 20 MiB changed plus 2, MiB", sizes[1:], sample{1.2*changed + 2}, atMost(1))
	compare("its pause, against QEMU's own full snapshot, ms", pauses[0], pauses[1], atMost(0.333))
}

func ourSnapshots(d *dev) (change func(), capture func() (pause time.Duration, stored int64)) {
	b, ctx := d.b, d.b.Context()
	guest, err := vm.Start(ctx, vmtest.Driver(b), vm.Config{RootDisk: vmtest.RootDisk(b), VCPUs: 1, Memory: int64(ceiling), Disk: 8 << 30})
	check(b, err)
	b.Cleanup(func() { check(b, guest.Close()) })
	probe, err := os.Open(d.probe)
	check(b, err)
	check(b, errors.Join(guest.PutFile(ctx, "/probe", new(os.FileMode(0o755)), probe), probe.Close()))
	output, stdout := io.Pipe()
	process, err := guest.Run(ctx, vm.Command{Args: []string{"/probe", "change"}, OpenStdin: true, Stdout: stdout})
	check(b, err)
	store, err := snapshot.NewStore(new(memstore.Store), object.Key("key"), checkpoint.Scope{ID: "a", Incarnation: "a"}, "a", "a")
	check(b, err)

	lines := bufio.NewReader(output)
	change = func() {
		check(b, process.Write(ctx, []byte("\n")))
		_, err := lines.ReadString('\n')
		check(b, err)
	}
	return change, func() (time.Duration, int64) {
		captured, err := guest.Capture(ctx, vm.CaptureOptions{})
		check(b, err)
		pause, err1 := captured.Continue(ctx)
		head, err2 := json.Marshal(captured.State)
		ref, err3 := store.Append(ctx, snapshot.Ref{}, bytes.NewReader(head), captured.Changes)
		check(b, errors.Join(err1, err2, err3, captured.Stored(), store.Delete(ctx, ref, snapshot.Ref{})))
		return pause, ref.Increment()
	}
}

// bareSnapshots returns a function that times a stop, a migration to a file at full speed, and a start.
func bareSnapshots(d *dev) func() float64 {
	b, dir := d.b, d.b.TempDir()
	socket := filepath.Join(dir, "qmp")
	m := newBareQEMU(d, nil, "-m", "512M", "-qmp", "unix:"+socket+",server=on,wait=off").boot()
	m.run("/busybox mount -o remount,size=300m /; for _ in $(/busybox seq $((200 * 1048576 / $(/busybox stat -c %s /busybox)))); do echo /busybox; done | /busybox xargs /busybox cat >/ballast")
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	check(b, err)
	replies := bufio.NewReader(conn)
	ask := func(command, arguments, awaited string, rights []byte) (line string) {
		_, _, err := conn.WriteMsgUnix(fmt.Appendf(nil, `{"execute": %q, "arguments": {%s}}`, command, arguments), rights, nil)
		for err == nil && !strings.Contains(line, awaited) {
			if line, err = replies.ReadString('\n'); strings.Contains(line, `"error"`) {
				err = errors.New(line)
			}
		}
		check(b, err)
		return line
	}
	ask("qmp_capabilities", "", "return", nil)
	ask("migrate-set-capabilities", `"capabilities": [{"capability": "events", "state": true}]`, "return", nil)
	ask("migrate-set-parameters", `"max-bandwidth": 1099511627776`, "return", nil)
	return func() float64 {
		file, err := os.CreateTemp(dir, "")
		check(b, err)
		defer func() { check(b, errors.Join(file.Close(), os.Remove(file.Name()))) }()
		ask("getfd", `"fdname": "state"`, "return", syscall.UnixRights(int(file.Fd())))
		return timed(func() {
			ask("stop", "", "return", nil)
			ask("migrate", `"uri": "fd:state"`, "completed", nil)
			for strings.Contains(ask("query-status", "", "return", nil), "finish-migrate") {
				continue
			}
			ask("cont", "", "return", nil)
		})
	}
}
