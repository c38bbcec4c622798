package data

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// fleet is a server with stores of its own. Its runners are separate processes,
// which share nothing with it but those stores.
type fleet struct {
	*rig.Daemon
	client  *client.Client
	natsURL string
	env     []string
}

// startFleet gives the variables to the server and to each runner.
func startFleet(t *testing.T, env ...string) *fleet {
	t.Helper()
	f := &fleet{natsURL: jobstest.StartNATS(t).URL}
	f.env = slices.Concat(os.Environ(), env, []string{"REKINDLE_NATS_URL=" + f.natsURL, "REKINDLE_REDIS_URL=" + jobstest.StartRedis(t).URL})
	f.Daemon = f.start(t, "server", "--listen", "127.0.0.1:0")
	f.client = f.Client(t)
	return f
}

func (f *fleet) startRunner(t *testing.T, flags ...string) *rig.Daemon {
	t.Helper()
	return f.start(t, slices.Concat([]string{"runner", "--allow-net", "127.0.0.1/32"}, rig.RunnerFlags(t, t.TempDir()), flags)...)
}

// startQuickRunner is for tests of the stores. At full size they measure the runner too, and so use the driver under test.
func (f *fleet) startQuickRunner(t *testing.T, flags ...string) *rig.Daemon {
	t.Helper()
	if large {
		return f.startRunner(t, flags...)
	}
	return f.start(t, slices.Concat([]string{"runner", "--allow-net", "127.0.0.1/32"}, rig.QuickRunnerFlags(t, t.TempDir()), flags)...)
}

func (f *fleet) start(t *testing.T, args ...string) *rig.Daemon {
	t.Helper()
	cmd := exec.Command(rig.Program(t), args...)
	cmd.Env = f.env
	return rig.Start(t, cmd)
}

func (f *fleet) submit(t *testing.T, task schemas.Task) {
	t.Helper()
	_, err := f.client.Submit(rig.Context(t), task)
	must(t, err)
}

func (f *fleet) status(t *testing.T, id string) schemas.Status {
	t.Helper()
	s, err := f.client.Status(rig.Context(t), id)
	must(t, err)
	return s
}

// finish waits for a task to end, and fails the test unless its attempts had these outcomes.
func (f *fleet) finish(t *testing.T, id string, want ...schemas.Outcome) schemas.Status {
	t.Helper()
	s, err := f.client.Wait(waitTimeout(t), id)
	must(t, err)
	if !slices.EqualFunc(s.Attempts, want, func(a schemas.Attempt, o schemas.Outcome) bool { return a.Outcome == o }) {
		t.Fatalf("want the outcomes %v of\n%s", want, f.describe(t, id))
	}
	return s
}

// read returns one of a task's saved files.
func (f *fleet) read(t *testing.T, id, path string) string {
	t.Helper()
	file, err := f.client.OpenFile(waitTimeout(t), id, path)
	must(t, err)
	data, err := io.ReadAll(file)
	must(t, err)
	must(t, file.Close())
	return string(data)
}

// awaitSaved waits until a running task's checkpoint has a file that ends so.
func (f *fleet) awaitSaved(t *testing.T, id, path, ending string) {
	t.Helper()
	ctx := rig.Context(t)
	rig.Eventually(t, path+" is in a checkpoint", func() bool {
		if f.status(t, id).State.Final() {
			t.Fatalf("the task has ended:\n%s", f.describe(t, id))
		}
		file, err := f.client.OpenFile(ctx, id, path)
		if err != nil {
			return false
		}
		data, err := io.ReadAll(file) // fails if the next checkpoint replaces this one
		must(t, file.Close())
		return err == nil && strings.HasSuffix(string(data), ending)
	})
}

func (f *fleet) describe(t *testing.T, id string) string {
	logs := f.CLI(t, "logs", id)
	return f.CLI(t, "status", id).Stdout + logs.Stdout + logs.Stderr
}

// waitTimeout leaves the full sizes to go test's own -timeout.
func waitTimeout(t *testing.T) context.Context {
	if large {
		return t.Context()
	}
	return rig.Context(t)
}

func busybox(t *testing.T) string { return "oci:" + imagetest.Layout(t, rig.Busybox(t)) }

func shell(script string) []string { return []string{"sh", "-ec", script} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
