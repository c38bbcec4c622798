package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
)

const timedOutCode = 124

func (g *guest) Spawn(key string, file []byte) (string, error) {
	return g.helper(file, "spawn", key, "-")
}

func (g *guest) Wait(ids []string) (states []string, _ error) {
	lines, err := g.helper(nil, append([]string{"wait"}, ids...)...)
	for line := range strings.Lines(lines) {
		var child struct{ State string }
		if json.Unmarshal([]byte(line), &child) == nil {
			states = append(states, child.State)
		}
	}
	if len(states) == len(ids) { // the helper also fails if a child has
		return states, nil
	}
	return nil, err
}

func (g *guest) Fetch(id, name, dest string) error {
	_, err := g.helper(nil, "fetch", id, name, dest)
	return err
}

func (g *guest) Receive(name string, timeout time.Duration) (string, error) {
	args := []string{"receive", name}
	if timeout > 0 {
		args = append(args, "--timeout", fmt.Sprint(timeout.Seconds()))
	}
	signal, err := g.helper(nil, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == timedOutCode {
		return worker.TimedOut, nil
	}
	return signal, err
}

func (g *guest) SleepFor(d time.Duration) error {
	_, err := g.helper(nil, "sleep", fmt.Sprint(d.Seconds()))
	return err
}

func (*guest) ReadFile(name string) ([]byte, error) { return os.ReadFile(name) }

// helper runs the guest's own rekindle command, as a script would.
func (g *guest) helper(stdin []byte, args ...string) (string, error) {
	cmd := exec.CommandContext(g.running, "rekindle", args...)
	cmd.Stdin = bytes.NewReader(stdin)
	out, err := cmd.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	if g.running.Err() != nil || exited && !exit.Exited() { // SIGTERM may reach the helper first
		return "", worker.ErrTerminated
	} else if exited {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}
