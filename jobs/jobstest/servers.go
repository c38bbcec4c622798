package jobstest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/redis/go-redis/v9"
)

// NATS is a NATS server with JetStream, inside the test's process.
type NATS struct {
	URL string

	t      testing.TB
	dir    string
	port   int
	server *server.Server
}

// StartNATS starts a server, until the test ends.
func StartNATS(t testing.TB) *NATS {
	t.Helper()
	n := &NATS{t: t, dir: t.TempDir(), port: server.RANDOM_PORT}
	n.Start()
	t.Cleanup(n.Stop)
	return n
}

// Start starts a stopped server again, with its data and its address.
func (n *NATS) Start() {
	n.t.Helper()
	var err error
	n.server, err = server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: n.port, NoSigs: true,
		JetStream: true, StoreDir: n.dir, JetStreamMaxStore: 1 << 40,
	})
	if err != nil {
		n.t.Fatal(err)
	}
	n.server.Start()
	if !n.server.ReadyForConnections(Timeout) {
		n.t.Fatal("NATS did not start")
	}
	n.URL, n.port = n.server.ClientURL(), n.server.Addr().(*net.TCPAddr).Port
}

// Stop stops the server.
func (n *NATS) Stop() {
	n.server.Shutdown()
	n.server.WaitForShutdown()
}

// Redis is a redis-server process.
type Redis struct {
	URL string
	// Client is for inspecting the server, and for tampering with it.
	Client *redis.Client

	t    testing.TB
	args []string
	cmd  *exec.Cmd
	gone chan struct{}
}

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
		Client: redis.NewClient(&redis.Options{Network: "unix", Addr: socket, MaxRetries: -1, DialerRetries: 1}),
		args: append([]string{
			"--dir", dir, "--port", "0", "--bind", "127.0.0.1", "--unixsocket", socket,
			"--appendonly", "yes", "--appendfsync", "always", "--save", "",
		}, args...),
	}
	t.Cleanup(func() {
		r.Stop()
		_ = r.Client.Close()
		_ = os.RemoveAll(dir)
	})
	r.Start()
	return r
}

// Start starts a stopped server again, with its data and its address.
func (r *Redis) Start() {
	r.t.Helper()
	cmd := exec.Command("redis-server", r.args...)
	// It dies with the thread that starts it, and so with a test that panics.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, gone := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(gone)
		started <- cmd.Start()
		_ = cmd.Wait() // it reports the kill
	}()
	if err := <-started; err != nil {
		r.t.Fatalf("%v: run `make setup`", err)
	}
	r.cmd, r.gone = cmd, gone
	Eventually(r.t, "Redis answers", func() bool { return r.Client.DBSize(r.t.Context()).Err() == nil })
}

// Stop kills the server.
func (r *Redis) Stop() {
	if r.cmd != nil {
		_ = r.cmd.Process.Kill() // it may be dead already
		<-r.gone
		r.cmd = nil
	}
}
