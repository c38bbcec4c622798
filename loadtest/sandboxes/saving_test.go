package sandboxes

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// bank moves money in SQLite, and counts its commits in a mapped file. Told to
// stop, it notes how long the slowest took.
const bank = `
import mmap, os, random, sqlite3, time
db = sqlite3.connect("bank.db")
db.executescript("""pragma journal_mode=wal; create table if not exists accounts(id integer primary key, balance, note);
	create table if not exists commits(n); insert into commits select 0 where not exists (select * from commits)""")
with db: db.executemany("insert or ignore into accounts values(?, 0, randomblob(1000))", ([i] for i in range(1000)))
counter = os.open("counter", os.O_RDWR | os.O_CREAT); os.ftruncate(counter, 8); counter = mmap.mmap(counter, 8)
slowest = 0
while not os.path.exists("/dev/stop"):
	began = time.monotonic()
	with db:
		for change in 1, -1: db.execute("update accounts set balance = balance + ? where id = ?", (change, random.randrange(1000)))
		n, = db.execute("update commits set n = n + 1 returning n").fetchall()[0]
	counter[:] = n.to_bytes(8, "big")
	slowest = max(slowest, time.monotonic() - began)
	time.sleep(0.01)
os.remove("/dev/stop"); print(round(slowest * 1000), end=" ms")`

const manyFiles = `
import os
for i in range(20000):
	if i % 20 == 0: os.makedirs(f"src/{i // 20}")
	f = os.open(f"src/{i // 20}/{i}", os.O_WRONLY | os.O_CREAT); os.write(f, b"%d" % i * 200); os.close(f)`

const audit = `
import sqlite3
db = sqlite3.connect("bank.db")
one = lambda query: db.execute(query).fetchone()[0]
n = one("select n from commits")
print(one("pragma integrity_check"), one("select sum(balance) from accounts"), n > 0 and n - int.from_bytes(open("counter", "rb").read(), "big") in (0, 1))`

func python(script string) schemas.Exec {
	return schemas.Exec{Command: []string{"python3", "-c", script}}
}

// TestSavingUnderLoad prints what saving costs, and then kills the daemon under a busy database.
func TestSavingUnderLoad(t *testing.T) {
	if !large {
		t.Skip("it takes minutes: run `make test-sandboxes-large`")
	}
	layout := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Debian(t, imagetest.Standard...)))
	dir, flags := t.TempDir(), []string{"--local-images", layout, "--lease", "10s"}
	dev := rig.Dev(t, dir, flags...)
	for _, every := range []string{"off", "5s"} {
		dev.CLI(t, "sandbox", "create", "--id", every, "--checkpoint-every", every, "--network", "none", "oci:"+layout).OK(t)
		b := open(t, dev, every)
		measure := func(what string, work func()) {
			began, stop := time.Now(), b.probe()
			work()
			worked := time.Now()
			if every != "off" {
				b.awaitSaved()
			}
			echo, age := stop()
			t.Logf("%s, %s: took %.1f s, and was saved %.1f s later; slowest echo %d ms; oldest saved_at %.1f s",
				every, what, worked.Sub(began).Seconds(), time.Since(worked).Seconds(), echo.Milliseconds(), age.Seconds())
		}
		measure("20,000 files", func() {
			b.exec(python(manyFiles))
		})
		measure("one edit", func() { b.sh("echo more >> src/0/0") })
		measure("SQLite", func() {
			b.start(shell("sleep 20; touch /dev/stop"))
			t.Logf("%s: slowest commit %s", every, b.exec(python(bank)).Stdout)
		})
		measure("500 MB", func() {
			b.exec(python("import os\nf, data = open('large', 'wb'), os.urandom(10**6)\nfor i in range(500): f.write(str(i).encode().join(data[j:j+10**5] for j in range(0, 10**6, 10**5)))"))
		})
		b.sh("rm large")
		time.Sleep(10 * time.Second)
		t.Logf("%s, idle: %s of processor time in 10 s", every, vmTime(dev, 10*time.Second))
		b.start(shell("sleep 600"))
		time.Sleep(5 * time.Second)
		t.Logf("%s, idle with a service: %s", every, vmTime(dev, 10*time.Second))
		if every == "off" {
			check(t, b.Remove(rig.Context(t)))
		}
	}

	for range 3 {
		b := open(t, dev, "5s")
		b.start(python(bank))
		b.awaitSaved()
		b.awaitSaved()
		dev.Kill(t)
		dev = rig.Dev(t, dir, flags...)
		b = open(t, dev, "5s")
		b.await(schemas.SandboxLost)
		dev.CLI(t, "sandbox", "wake", "5s").OK(t)
		equal(t, b.exec(python(audit)).Stdout, "ok 0 True\n")
		equal(t, b.sh("find src -type f | wc -l"), "20000\n")
	}
}

// awaitSaved returns once all that has been written is saved.
func (b box) awaitSaved() {
	now := time.Now()
	b.sh("date +%N > mark")
	rig.Eventually(b.t, "the files are saved", func() bool {
		status, err := b.Status(rig.Context(b.t))
		return err == nil && status.SavedAt.After(now)
	})
}

// probe types into a terminal until stop, which returns the longest that an answer
// took, and the longest that the saved files were behind.
func (b box) probe() (stop func() (echo, age time.Duration)) {
	ctx, cancel := context.WithCancel(b.t.Context())
	stdin, keys := io.Pipe()
	screen, stdout := io.Pipe()
	go func() {
		cmd := shell("stty -echo; echo; cat")
		cmd.Terminal = &schemas.Terminal{Rows: 24, Cols: 80}
		_, err := b.Stream(ctx, cmd, client.Streams{Stdin: stdin, Stdout: stdout})
		stdout.CloseWithError(err)
	}()
	lines, began, done := bufio.NewScanner(screen), time.Now(), make(chan struct{})
	lines.Scan()
	var echo, age time.Duration
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			typed := time.Now()
			if _, err := io.WriteString(keys, "x\n"); err != nil || !lines.Scan() {
				return
			}
			echo = max(echo, time.Since(typed))
			if status, err := b.Status(ctx); err == nil {
				age = max(age, min(time.Since(began), time.Since(status.SavedAt)))
			}
		}
	}()
	return func() (_, _ time.Duration) {
		cancel()
		_ = stdin.Close()
		<-done
		_ = screen.Close()
		return echo, age
	}
}

// vmTime is the processor time that a daemon's VMs take over a while.
func vmTime(d *rig.Daemon, while time.Duration) time.Duration {
	used := func() (total time.Duration) {
		for pid, name := range d.Descendants() {
			var ran unix.Timespec
			if processClock := int32(^pid<<3 | 2); !strings.HasPrefix(name, "redis") && unix.ClockGettime(processClock, &ran) == nil {
				total += time.Duration(ran.Nano())
			}
		}
		return total
	}
	before := used()
	time.Sleep(while)
	return (used() - before).Round(100 * time.Microsecond)
}
