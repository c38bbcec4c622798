package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/research/trial"
)

const (
	crashQueue = "crash"
	// minLease is short so that the demo is, and yet holds while every processor is busy.
	minLease = 4 * time.Second
)

// runners are two processes of `rekindle runner`, of which one is to be killed.
// They share the daemon's stores, key and templates.
type runners struct {
	*host
	image    string
	allowNet []string
	log      *os.File

	processes map[string]*process
}

type process struct {
	kill   context.CancelFunc
	exited sync.WaitGroup
}

func (p *process) stop() {
	p.kill()
	p.exited.Wait()
}

// start starts the runners, and calls fail if one of them ends by itself.
func (r *runners) start(natsURL string, fail func(error)) *trial.Crash {
	r.processes = map[string]*process{}
	for _, name := range []string{"host-b", "host-c"} {
		life, kill := context.WithCancel(context.Background())
		p := &process{kill: kill}
		p.exited.Go(func() {
			if err := r.run(life, name, natsURL); life.Err() == nil {
				fail(fmt.Errorf("runner %s ended by itself: %w", name, err))
			}
		})
		r.processes[name] = p
	}
	return &trial.Crash{Queue: crashQueue, SnapshotEvery: r.interval(), Kill: r.kill}
}

// interval is the runners' lease, and the time between snapshots. It is longer on a slow host.
func (r *runners) interval() time.Duration { return max(minLease, (2 * r.bootTime).Round(time.Second)) }

// run runs a runner until it exits, or sends it SIGKILL when life ends.
func (r *runners) run(life context.Context, name, natsURL string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A socket's path is limited to 107 bytes, so reach Redis through this process's descriptor of its folder.
	redis, err := os.Open(filepath.Join(r.dir, "redis"))
	if err != nil {
		return err
	}
	defer redis.Close() //nolint:errcheck // It was only opened.
	cmd := exec.CommandContext(life, self, "runner", "--name", name, "--dir", filepath.Join(r.dir, name), "--queue", crashQueue,
		"--driver", r.driverName, "--templates", r.templates(), "--memory", trial.MaxMemory.String(), "--max-vms", "1",
		"--nats-url", natsURL, "--redis-url", fmt.Sprintf("unix:///proc/%d/fd/%d/redis.sock", os.Getpid(), redis.Fd()),
		"--key-file", filepath.Join(r.dir, "key"), "--lease", r.interval().String(),
		"--local-images", r.image, "--allow-net", strings.Join(r.allowNet, ","))
	cmd.Stderr, cmd.Env = r.log, slices.DeleteFunc(os.Environ(), setsFlag)
	// In its own process group it does not get the terminal's Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	// The death signal comes when the thread that forked ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); err != nil {
		return err
	}
	return errors.New("it was told to stop")
}

// setsFlag reports whether an entry of the environment could steer a runner, as it would the user's own.
func setsFlag(entry string) bool {
	return strings.HasPrefix(entry, "REKINDLE_") && !strings.HasPrefix(entry, "REKINDLE_DATA_DIR=")
}

func (r *runners) kill(name string) (string, error) {
	p := r.processes[name]
	if p == nil {
		return "", fmt.Errorf("kill runner %s: the demo did not start it", name)
	}
	p.stop()
	return "kill -9 of its runner, " + name, nil
}

// close kills the runners. Their VMs die with them.
func (r *runners) close() {
	for _, p := range r.processes {
		p.stop()
	}
}
