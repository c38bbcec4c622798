package jobstest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/jobs/jobstest/child"
)

// NATS is a nats-server process with JetStream. Outside the test's process, it
// is spared the race detector, which makes it slow to compile and to run.
type NATS struct {
	URL string

	t       testing.TB
	dir     string
	port    string
	process process
}

// natsProgram builds the server of the version in go.mod, unless the checkout has it already.
var natsProgram = sync.OnceValues(func() (_ string, err error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	path := filepath.Join(filepath.Dir(string(goMod)), "build", "tools", "nats-server")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock") // packages' tests run as parallel processes
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/nats-io/nats-server/v2")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", build, err, out)
	}
	return path, nil
})

var natsReady = regexp.MustCompile(`(?s)Listening for client connections on 127.0.0.1:(\d+)\n.*Server is ready`)

// StartNATS starts a server, until the test ends.
func StartNATS(t testing.TB) *NATS {
	t.Helper()
	n := &NATS{t: t, dir: t.TempDir(), port: "-1"} // any port
	t.Cleanup(func() { n.process.stop(syscall.SIGKILL) })
	n.Start()
	return n
}

// Start starts a stopped server again, with its data and its address.
func (n *NATS) Start() {
	n.t.Helper()
	program, err := natsProgram()
	if err != nil {
		n.t.Fatal(err)
	}
	config, log := filepath.Join(n.dir, "nats.conf"), filepath.Join(n.dir, "log")
	err = errors.Join(os.WriteFile(config, []byte("jetstream { max_file_store: 1TB }\n"), 0o600), os.WriteFile(log, nil, 0o600))
	if err == nil {
		err = n.process.start(program, "--config", config, "--log", log, "--store_dir", n.dir, "--addr", "127.0.0.1", "--port", n.port)
	}
	if err != nil {
		n.t.Fatal(err)
	}
	Eventually(n.t, "NATS is ready", func() bool {
		exited := n.process.exited()
		text, _ := os.ReadFile(log) // it was created above
		if exited {
			n.t.Fatalf("NATS exited:\n%s", text)
		}
		match := natsReady.FindSubmatch(text)
		if match != nil {
			n.port = string(match[1])
		}
		return match != nil
	})
	n.URL = "nats://127.0.0.1:" + n.port
}

// Stop shuts the server down.
func (n *NATS) Stop() { n.process.stop(syscall.SIGINT) }

// Redis is a redis-server process.
type Redis struct {
	URL string

	t       testing.TB
	args    []string
	process process
	client  io.Closer
}

// Client is for inspecting a server, and for tampering with it. As a field or a method, it would
// add three seconds to compiling each package that starts one, for that type's 800 methods.
func Client(r *Redis) *redis.Client { return r.client.(*redis.Client) }

// StartRedis starts a server with safe settings, which args may override, until
// the test ends.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	// Not t.TempDir: that is named after the test, and a socket's path must be short.
	dir, err := os.MkdirTemp("", "redis")
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(dir, "sock")
	r := &Redis{
		t: t, URL: "unix://" + socket,
		client: redis.NewClient(&redis.Options{Network: "unix", Addr: socket, MaxRetries: -1, DialerRetries: 1}),
		args: append([]string{
			"--dir", dir, "--port", "0", "--bind", "127.0.0.1", "--unixsocket", socket,
			"--appendonly", "yes", "--appendfsync", "always", "--save", "",
		}, args...),
	}
	t.Cleanup(func() {
		r.Stop()
		_ = r.client.Close()
		_ = os.RemoveAll(dir)
	})
	r.Start()
	return r
}

// Start starts a stopped server again, with its data and its address.
func (r *Redis) Start() {
	r.t.Helper()
	if err := r.process.start("redis-server", r.args...); err != nil {
		r.t.Fatalf("%v: run `make setup`", err)
	}
	Eventually(r.t, "Redis answers", func() bool { return Client(r).DBSize(r.t.Context()).Err() == nil })
}

// Stop kills the server.
func (r *Redis) Stop() { r.process.stop(syscall.SIGKILL) }

// PID is the server's.
func (r *Redis) PID() int { return r.process.cmd.Process.Pid }

// process is a server's process, which may be stopped and started again.
type process struct {
	cmd  *exec.Cmd
	gone <-chan struct{}
}

func (p *process) start(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	gone, err := child.Start(cmd)
	if err != nil {
		return err
	}
	p.cmd, p.gone = cmd, gone
	return nil
}

func (p *process) exited() bool {
	select {
	case <-p.gone:
		return true
	default:
		return false
	}
}

// stop returns once the process has exited.
func (p *process) stop(signal syscall.Signal) {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(signal) // it may be dead already
		<-p.gone
		p.cmd = nil
	}
}
