package data

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// model is an API that gives a value for each step, until it is told to say that the work is done.
type model struct {
	mu      sync.Mutex
	callers map[string]bool
	steps   int
	done    bool
	answer  string
}

func valueOf(step int) int { return step*7919%1000 + 1 }

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, _ := strconv.Atoi(r.FormValue("n")) // a wrong one shows in the answer
	switch r.URL.Path {
	case "/":
		script, _ := os.ReadFile("testdata/survivors/agent.js") // without it, the page takes no step
		_, _ = fmt.Fprintf(w, "<script>%s</script>", script)
	case "/step":
		if m.callers[r.FormValue("me")] = true; m.done && n >= m.steps {
			_, _ = fmt.Fprint(w, "done")
			return
		}
		m.steps = max(m.steps, n+1)
		_, _ = fmt.Fprint(w, valueOf(n))
	case "/answer":
		m.answer = fmt.Sprint(n, " steps, sum ", r.FormValue("sum"))
	}
}

func (m *model) awaitSteps(t *testing.T, more int) {
	t.Helper()
	taken := func() int {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.steps
	}
	for range more {
		before := taken()
		rig.Eventually(t, "the program has taken another step", func() bool { return taken() > before })
	}
}

func (m *model) finish() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done = true
}

func (m *model) expectTheRightAnswer(t *testing.T) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	sum := 0
	for step := range m.steps {
		sum += valueOf(step)
	}
	if want := fmt.Sprint(m.steps, " steps, sum ", sum); m.answer != want || len(m.callers) != 1 {
		t.Errorf("the answer is %q, from %d runs of the program; want %q, from one", m.answer, len(m.callers), want)
	}
}

func TestUnchangedProgramsSurvive(t *testing.T) {
	t.Parallel()
	tools := []string{"curl", "gcc", "libc6-dev", "nodejs", "sqlite3"}
	// Under emulation, its children need more than the 15 seconds that they usually get to start.
	const chromium = `grep -q FINISHED <(chromium --headless --no-sandbox --disable-gpu --enable-logging=stderr --remote-debugging-port=0 \
		--ipc-connection-timeout=600 --disable-background-networking --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE host.rekindle.internal" "$API/" 2>&1)`
	for _, p := range []struct {
		name, command string
		packages      []string
		mib, maxMiB   schemas.Size
	}{
		{"Python", "exec python3 agent.py", imagetest.Standard, 32, 512},
		{"Node", "exec node agent.js", tools, 64, 512},
		{"SQLite", "exec sh -e sqlite.sh", tools, 32, 512},
		{"Compiler", "exec sh -e compile.sh", tools, 16, 512},
		{"Chromium", chromium, []string{"chromium"}, 128, 2048},
	} {
		t.Run(p.name, func(t *testing.T) {
			if !large && p.name != "Python" {
				t.Skip("it takes minutes to install and to emulate: run `make test-sizes`")
			}
			image := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Debian(t, p.packages...)))
			survive(t, image, schemas.Task{Command: []string{"bash", "-c", p.command}, Memory: p.mib * schemas.MiB, MaxMemory: p.maxMiB * schemas.MiB})
		})
	}
}

// survive takes a task through growth, a drain and the death of its runner. Each attempt
// has a runner of its own, and those that restore it have no template.
func survive(t *testing.T, image string, task schemas.Task) {
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte(rand.Text()+rand.Text()+"\r\n"), 0o600))
	f, api := startFleet(t, "REKINDLE_KEY_FILE="+key), &model{callers: map[string]bool{}}
	startRunner := func(name string, flags ...string) *rig.Daemon {
		return f.startRunner(t, append(flags, "--name", name, "--local-images", image, "--lease", "5s")...)
	}
	task.ID, task.Image, task.Network, task.SnapshotEvery = "a", "oci:"+image, hostOnly, schemas.Interval(2*time.Second)
	task.Env, task.Files = map[string]string{"API": serve(t, api.ServeHTTP)}, map[string]schemas.File{}
	for _, name := range []string{"agent.py", "agent.js", "steps.sh", "sqlite.sh", "compile.sh"} {
		text, err := os.ReadFile(filepath.Join("testdata/survivors", name))
		must(t, err)
		task.Files[name] = schemas.File{Text: string(text)}
	}

	runner := startRunner("drained")
	f.submit(t, task)
	api.awaitSteps(t, 6)
	runner.Stop(t)
	drained := f.status(t, "a")
	if drained.Snapshot == nil || drained.Attempts[0].MemoryBytes <= int64(task.Memory) {
		t.Fatalf("want a larger grant and a snapshot:\n%s", f.describe(t, "a"))
	}

	runner = startRunner("killed", "--templates", "off")
	rig.Eventually(t, "it has taken a snapshot there", func() bool { return f.status(t, "a").Snapshot.Seq > drained.Snapshot.Seq })
	api.awaitSteps(t, 2)
	runner.Kill(t)

	startRunner("last", "--templates", "off")
	api.awaitSteps(t, 2)
	api.finish()
	s := f.finish(t, "a", schemas.OutcomeDrained, schemas.OutcomeLost, schemas.OutcomeSucceeded)
	api.expectTheRightAnswer(t)
	t.Log(strings.TrimSpace(f.CLI(t, "status", s.ID).Stdout))
}
