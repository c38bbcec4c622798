package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The stages of the planner. Each but the last is also a path of the web.
const (
	spawning   = "/spawn"
	reading    = "/site"
	merging    = "/fetch"
	delivering = "/done"
	approving  = "approval"
)

// tracedPlanner runs the example's script, and tells the web of each call that returns, so that the web can hold it there.
const tracedPlanner = `rekindle() { command rekindle "$@" && { wget -q -O /dev/null "%s/$1" || true; }; }; . ./planner.sh`

func TestThePlannerExampleSurvivesKills(t *testing.T) {
	t.Parallel()
	sites, kills := 2, []string{merging}
	if os.Getenv("REKINDLE_TEST_LARGE") != "" {
		sites, kills = 10, []string{spawning, reading, merging, approving, delivering}
	}
	web := newWeb(t, kills)
	task, report := copyPlanner(t, web, sites)
	f := newPair(t, web)
	f.server.CLI(t, "submit", task).OK(t)

	reach := func(stage string, reached func(schemas.Status) bool) {
		rig.Eventually(t, "the planner is at "+stage, func() bool {
			s := status(t, f.server, "planner")
			if s.State.Final() && stage != delivering {
				t.Fatalf("it is %s before %s: %s", s.State, stage, f.server.CLI(t, "logs", "planner").OK(t))
			}
			return reached(s)
		})
		if slices.Contains(kills, stage) {
			t.Logf("killing at %s, after the attempts %q", stage, outcomes(status(t, f.server, "planner")))
			f.killAndRestart(t)
		}
	}
	// Where it is to be killed in a wait, it first gives up its VM.
	waits := func(s schemas.Status, stage string) bool {
		return s.State == schemas.StateWaiting || !slices.Contains(kills, stage)
	}
	reach(spawning, func(schemas.Status) bool { return web.count(spawning) > 0 })
	reach(reading, func(s schemas.Status) bool { return web.count(reading) > 0 && waits(s, reading) })
	reach(merging, func(schemas.Status) bool { return web.count(merging) > 0 })
	reach(approving, func(s schemas.Status) bool {
		return len(s.WaitsFor) == 1 && s.WaitsFor[0].Signal == "approval" && waits(s, approving)
	})
	f.server.CLI(t, "signal", "planner", "approval", `{"by": "ada"}`).OK(t)
	reach(delivering, func(schemas.Status) bool { return web.count(delivering) > 0 })

	var s schemas.Status
	rig.Eventually(t, "the webhook is delivered", func() bool {
		s = status(t, f.server, "planner")
		return s.Deliveries[0].State == schemas.DeliveryDelivered
	})
	if s.State != schemas.StateSucceeded || string(s.Result) != `{"approval":{"by":"ada"}}` || web.count("/receive") != 1 {
		t.Errorf("it is %s with the result %s, and took %d approvals", s.State, s.Result, web.count("/receive"))
	}
	if got := f.server.CLI(t, "cp", "planner:/workspace/report.txt", "-").OK(t); got != report {
		t.Errorf("the report is\n%swant\n%s", got, report)
	}
	if all, err := f.server.Client(t).List(rig.Context(t), client.Filter{Parent: "planner"}); err != nil || len(all.Tasks) != sites {
		t.Errorf("it has %d readers, %v; want %d", len(all.Tasks), err, sites)
	}
	if ids := web.webhookIDs(); len(s.Deliveries) != 1 || !slices.Equal(slices.Compact(ids), []string{s.Deliveries[0].ID}) {
		t.Errorf("the receiver got %q, and the deliveries are %+v", ids, s.Deliveries)
	}
}

// copyPlanner points a copy of the example at the web. It returns its task file, and the report that it should make.
func copyPlanner(t *testing.T, web *web, sites int) (path, report string) {
	dir, host := t.TempDir(), strings.Replace(web.Listener.Addr().String(), "127.0.0.1", network.HostName, 1)
	must(t, os.CopyFS(dir, os.DirFS("../../jobs/research/planner")))
	var list string
	for i := range sites {
		url := fmt.Sprintf("http://%s%s?%d", host, reading, i)
		list, report = list+url+"\n", report+fmt.Sprintf("%s: Site %d\n", url, i)
	}
	path = filepath.Join(dir, "task.yaml")
	task, err := os.ReadFile(path)
	must(t, err)
	local := strings.NewReplacer(
		"alpine", busybox(t), "http://127.0.0.1:8000", web.URL,
		"sh planner.sh", fmt.Sprintf("%q\nnetwork: {allow: [%q]}", fmt.Sprintf(tracedPlanner, "http://"+host), host),
	)
	must(t, os.WriteFile(path, []byte(local.Replace(string(task))), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "sites.txt"), []byte(list), 0o600))
	return path, report
}

// web is the sites and the webhook's receiver. It holds the first request of some stages until its sender dies.
type web struct {
	*httptest.Server
	held []string

	mu sync.Mutex
	// requests has the webhook-id of each, if any, by path.
	requests map[string][]string
}

func newWeb(t *testing.T, held []string) *web {
	w := &web{held: held, requests: map[string][]string{}}
	w.Server = httptest.NewServer(w)
	t.Cleanup(w.Close)
	return w
}

func (w *web) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // or the sender's death would go unnoticed
	w.mu.Lock()
	hold := w.requests[r.URL.Path] == nil && slices.Contains(w.held, r.URL.Path)
	w.requests[r.URL.Path] = append(w.requests[r.URL.Path], r.Header.Get("webhook-id"))
	w.mu.Unlock()
	if hold {
		<-r.Context().Done()
	}
	_, _ = fmt.Fprintf(reply, "<html>\n<title>Site %s</title>\n", r.URL.RawQuery) // the report shows a failure
}

func (w *web) count(path string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.requests[path])
}

func (w *web) webhookIDs() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests[delivering])
}

// pair is a server and a runner, whose stores outlive them.
type pair struct {
	server, runner     *rig.Daemon
	flags, runnerFlags []string
}

func newPair(t *testing.T, web *web) *pair {
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte(rand.Text()+rand.Text()), 0o600))
	p := &pair{
		flags: []string{
			"--nats-url", jobstest.StartNATS(t).URL, "--redis-url", jobstest.StartRedis(t).URL,
			"--key-file", key, "--allow-net", web.Listener.Addr().String(),
		},
		runnerFlags: append(rig.RunnerFlags(t, t.TempDir()), "--max-vms", "2", "--lease", "5s"),
	}
	p.start(t)
	return p
}

func (p *pair) start(t *testing.T) {
	p.server = rig.Start(t, exec.Command(rig.Program(t), slices.Concat([]string{"server", "--listen", "127.0.0.1:0"}, p.flags)...))
	p.runner = rig.Start(t, exec.Command(rig.Program(t), slices.Concat([]string{"runner"}, p.flags, p.runnerFlags)...))
}

func (p *pair) killAndRestart(t *testing.T) {
	p.server.Kill(t)
	p.runner.Kill(t)
	p.start(t)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
