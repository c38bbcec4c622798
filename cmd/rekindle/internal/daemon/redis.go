package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	redisSocket  = "redis.sock"
	redisLog     = "redis.log"
	restartDelay = time.Second
	installRedis = "install redis-server 7 or later; deploy/setup.sh, in the checkout or in /usr/share/rekindle, does that on Ubuntu 22.04 too"
)

// oldRedis matches what a release before 7, such as Ubuntu 22.04's, gives as its version.
var oldRedis = regexp.MustCompile(`\bv=([0-6]\.\S+)`)

// findRedis returns the path of a server that speaks Redis 7 or later.
func findRedis() (string, error) {
	missing := errors.New("neither redis-server nor valkey-server is on PATH")
	for _, name := range []string{"redis-server", "valkey-server"} {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		version, _ := exec.Command(path, "--version").Output() // one that cannot run says why when it is started
		old := oldRedis.FindSubmatch(version)
		if old == nil {
			return path, nil
		}
		missing = fmt.Errorf("%s is release %s, and Rekindle needs 7 or later", path, old[1])
	}
	return "", missing
}

// startRedis supervises a Redis that syncs every write, unless --redis-url is set.
// It listens on a socket in the data folder alone.
func (d *Daemon) startRedis(ctx context.Context) error {
	if d.cfg.Stores.RedisURL != "" {
		return nil
	}
	program, err := findRedis()
	if err != nil {
		return fmt.Errorf("%w: set --redis-url, or %s", err, installRedis)
	}
	dir, err := d.subdir("redis")
	if err != nil {
		return err
	}
	// A socket's path is limited to 107 bytes, so reach it through the folder's descriptor.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	d.onClose(folder.Close)
	socket := fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), redisSocket)
	d.cfg.Stores.RedisURL = "unix://" + socket

	starting, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	d.background(func(ctx context.Context) error {
		for ctx.Err() == nil {
			if err := runRedis(ctx, program, dir); ctx.Err() == nil {
				if exited(err); !errors.Is(context.Cause(starting), err) {
					d.cfg.Log.Error("starting Redis again", "error", err)
				}
			}
			select {
			case <-ctx.Done():
			case <-time.After(restartDelay):
			}
		}
		return nil
	})
	return awaitRedis(starting, socket)
}

// runRedis runs Redis until it exits, or stops it when ctx is done.
func runRedis(ctx context.Context, program, dir string) error {
	log, err := os.Create(filepath.Join(dir, redisLog))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // only Redis writes to it
	cmd := exec.CommandContext(ctx, program,
		"--port", "0", "--unixsocket", redisSocket, "--unixsocketperm", "700",
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--maxmemory-policy", "noeviction")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	// In its own process group it does not get the terminal's Ctrl-C, and so stays up for the drain.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	// The death signal comes when the thread that forked ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = cmd.Run()
	text, _ := os.ReadFile(log.Name()) // it only adds to the message
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return fmt.Errorf("%s ended (%v): %s; see %s", filepath.Base(program), cmp.Or[any](err, "exit status 0"), lines[len(lines)-1], log.Name())
}

// awaitRedis returns once Redis has loaded its data.
func awaitRedis(ctx context.Context, socket string) error {
	for {
		client := redis.NewClient(&redis.Options{Network: "unix", Addr: socket, MaxRetries: -1, DialerRetries: 1, PoolSize: 1})
		if errors.Join(client.DBSize(ctx).Err(), client.Close()) == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("start Redis: %w", context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
}
