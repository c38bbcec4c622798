package sandboxes

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// join starts a server or a runner on the world's stores.
func (w *world) join(t *testing.T, args ...string) *rig.Daemon {
	args = append(args, "--nats-url", w.NATSURL, "--redis-url", "unix://"+filepath.Join(w.dir, "redis", "redis.sock"))
	d := rig.Start(t, exec.Command(rig.Program(t), args...))
	d.Token = w.Token
	return d
}

// runner starts one with room for one VM, on the queue chats.
func (w *world) runner(t *testing.T, name, dir string) *rig.Daemon {
	return w.join(t, slices.Concat([]string{"runner", "--name", name, "--queue", "chats", "--max-vms", "1", "--lease", "5s"}, rig.RunnerFlags(t, dir), w.flags)...)
}

// TestASandboxAcrossAFleet follows one sandbox through two servers and two runners.
func TestASandboxAcrossAFleet(t *testing.T) {
	t.Parallel()
	key := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(key, []byte(rand.Text()+rand.Text()), 0o600))
	w := newWorld(t, "--key-file", key)
	servers := []*rig.Daemon{w.Daemon, w.join(t, "server", "--listen", "127.0.0.1:0", "--token-file", w.tokenFile)}
	firstDir := t.TempDir()
	first := w.runner(t, "first", firstDir)
	spec := func(id string) string {
		return fmt.Sprintf(`{id: %s, image: %q, queue: chats, memory: 64MiB, idle_timeout: 3s, command: "sleep 1; exec httpd -f"}`, id, w.image)
	}
	createInARace(t, servers, spec("nomad"))
	b := open(t, servers[1], "nomad")

	// What it installs and deletes outside its working folder counts too.
	b.sh(`mkdir -p /usr/local/bin; echo 'echo "$1" >> /workspace/rounds' > /usr/local/bin/note; chmod +x /usr/local/bin/note; rm /bin/vi; note 1`)
	rig.Contains(t, b.await(schemas.SandboxSleeping).Message, "idle for 3s")
	first.AwaitNoVM(t)

	// A connection wakes it, and finds its service.
	page := call(t, &rig.Daemon{URL: "http://" + forward(t, servers[0], "nomad", "80")}, "", "GET /rounds", "")
	equal(t, page.want(t, 200).body, "1\n")
	b.sh("note 2; touch /tmp/scratch")

	// A command that is being followed goes on through a drain, with the input that it has yet to read.
	var lines strings.Builder
	followed, count := make(chan error, 1), shell("echo before; sleep 601; wc -c; note drained")
	count.Stdin = strings.Repeat("x", 400<<10)
	go func() {
		_, err := b.Stream(rig.Context(t), count, client.Streams{Stdout: &lines})
		followed <- err
	}()
	b.awaitSleeper("601", true)
	full := call(t, servers[0], aliceToken, "POST /v1/sandboxes", spec("late")).want(t, 503, "urn:rekindle:no-room")
	equal(t, full.header.Get("Retry-After"), "1")
	second := w.runner(t, "second", t.TempDir())
	first.Stop(t)
	b.sh(`kill $(ps -o pid,args | awk '$2 == "sleep" && $3 == 601 { print $1 }')`)
	check(t, <-followed)
	equal(t, lines.String(), "before\n409600\n")
	woken := b.await(schemas.SandboxRunning)
	equal(t, woken.Runner+" "+string(woken.BeganWith), "second snapshot")

	const saved = "1\n2\ndrained\n"
	equal(t, b.sh("test ! -e /bin/vi -a -e /tmp/scratch && cat rounds"), saved)
	busy := hold(t, b, "note crashed; sleep 600")
	b.awaitSaved()
	second.Kill(t)
	rig.Contains(t, b.await(schemas.SandboxLost).Message, "runner second")
	refused(t, <-busy, client.ErrLost)
	call(t, servers[0], aliceToken, "POST /v1/sandboxes/nomad/exec", "command: ls").want(t, 410, "last saved files")
	rig.Contains(t, w.CLI(t, "sandbox", "ls", "--state", "lost").OK(t), "nomad  lost")

	w.runner(t, "first", firstDir)
	w.CLI(t, "sandbox", "wake", "nomad").OK(t)
	equal(t, b.sh("test ! -e /bin/vi -a ! -e /tmp/scratch && cat rounds"), saved+"crashed\n")
}

func createInARace(t *testing.T, servers []*rig.Daemon, spec string) {
	statuses := make([]int, 6)
	var racers sync.WaitGroup
	for i := range statuses {
		racers.Go(func() { statuses[i] = call(t, servers[i%2], aliceToken, "POST /v1/sandboxes", spec).status })
	}
	racers.Wait()
	if slices.Sort(statuses); !slices.Equal(statuses, []int{200, 200, 200, 200, 200, 201}) {
		t.Fatalf("the racers got %v", statuses)
	}
}

// hold keeps a sandbox awake with a script that comes to `sleep 600`, and gives the error that ends that.
func hold(t *testing.T, b box, script string) <-chan error {
	ended := make(chan error, 1)
	id := b.start(shell(script))
	go func() {
		_, err := b.Attach(rig.Context(t), id, client.Streams{})
		ended <- err
	}()
	b.awaitSleeper("600", true)
	return ended
}
