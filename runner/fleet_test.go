package runner_test

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestMain(m *testing.M) { jobstest.MainWaiting(m, 6) }

// fleet is real stores and a server, with runners whose VMs are simulated.
type fleet struct {
	// startFaults holds what ends the next VMs as they start.
	startFaults chan driver.Cause
	// forgetful has the next runner's restored guests lose their processes.
	forgetful bool
	// booting, if set, holds up the next runner's starts until it is closed.
	booting gate
	*jobs.Service
	t       *testing.T
	ctx     context.Context
	stores  *jobstest.Stores
	config  jobs.Config
	backend *jobs.Backend
	image   string
	// lastBackend is the newest runner's.
	lastBackend *jobs.Backend

	programs sync.Map // by task id; "" is the default
	mu       sync.Mutex
	starts   []string
}

type options struct {
	upkeep  jobs.Upkeep
	storage schemas.Size
}

func newFleet(t *testing.T, opts options) *fleet {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	f := &fleet{t: t, ctx: ctx, stores: jobstest.Start(t)}
	f.config = f.stores.Config(t)
	f.config.Streams.Storage = cmp.Or(int64(opts.storage), f.config.Streams.Storage)
	f.backend = jobstest.Connect(t, f.config)
	f.Service = jobs.NewService(f.backend)
	jobstest.Background(t, func(ctx context.Context) error { return f.backend.Serve(ctx, opts.upkeep) })
	f.image = "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{Cmd: []string{"program"}}, imagetest.Tar(t, imagetest.Dir("etc"))))
	f.programs.Store("", sim.Program(func(*sim.Guest) int { return 0 }))
	return f
}

// runner starts a runner, and returns the function that drains it.
func (f *fleet) runner(cfg runner.Config) (drain func()) { return f.runnerOn(f.config, cfg) }

func (f *fleet) runnerOn(stores jobs.Config, cfg runner.Config) (drain func()) {
	cfg.Dir, cfg.LocalImages, cfg.Name = cmp.Or(cfg.Dir, f.t.TempDir()), []string{"/"}, cmp.Or(cfg.Name, schemas.NewID())
	cfg.MaxVMs, cfg.Lease = cmp.Or(cfg.MaxVMs, 64), cmp.Or(cfg.Lease, 10*time.Second)
	if cfg.HostMemory == 0 {
		cfg.Memory = cmp.Or(cfg.Memory, 64*schemas.GiB)
	}
	driver := sim.New(func(g *sim.Guest) int {
		id := g.Env["REKINDLE_TASK_ID"]
		if cfg.Key != nil && g.Heap == nil {
			_ = g.Result([]byte("null")) // until the runner has taken the program up, a drain takes no snapshot
		}
		f.mu.Lock()
		f.starts = append(f.starts, id)
		f.mu.Unlock()
		program, ok := f.programs.Load(id)
		if !ok {
			program, _ = f.programs.Load("")
		}
		return program.(sim.Program)(g)
	})
	if cfg.Key != nil {
		driver.Kind = "sim"
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	cfg.Advertise = "http://" + listener.Addr().String()
	backend := jobstest.Connect(f.t, stores)
	f.lastBackend = backend
	r := must(runner.New(f.ctx, backend, failingStarts{driver, f.startFaults, f.forgetful, f.booting}, cfg))
	f.t.Cleanup(func() {
		if left := driver.Machines(); len(left) > 0 {
			f.t.Errorf("runner %s left %d machines behind", cfg.Name, len(left))
		}
	})
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: r.Handler(nil)}}
	server.Start()
	f.t.Cleanup(server.Close)
	return jobstest.Background(f.t, r.Run)
}

// submit admits a task that runs program, or the default one if that is nil.
func (f *fleet) submit(spec schemas.Task, program sim.Program) {
	if spec.Image = f.image; program != nil {
		f.programs.Store(spec.ID, program)
	}
	_, _, err := f.Submit(f.ctx, spec, "")
	check(err)
}

func (f *fleet) started() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.starts)
}

func (f *fleet) awaitStarts(n int) {
	f.t.Helper()
	jobstest.Eventually(f.t, "enough attempts have started", func() bool { return len(f.started()) >= n })
}

// expect waits for a task's end, and checks its state and its attempts' outcomes.
func (f *fleet) expect(id string, state schemas.State, outcomes string) (s schemas.Status) {
	f.t.Helper()
	jobstest.Eventually(f.t, id+" has ended", func() bool {
		s, _ = f.Status(f.ctx, id) // a store may be down
		return s.State.Final()
	})
	var got []string
	for _, a := range s.Attempts {
		got = append(got, string(a.Outcome))
	}
	if s.State != state || strings.Join(got, " ") != outcomes {
		f.t.Errorf("%s is %s after %q, want %s after %q: %s", id, s.State, got, state, outcomes, must(json.Marshal(s)))
	}
	return s
}

func (f *fleet) output(id string) string {
	var text strings.Builder
	for out, err := range f.Logs(f.ctx, id, jobs.LogOptions{Follow: true}) {
		text.Write(must(out, err).Data)
	}
	return text.String()
}

func (f *fleet) file(id, path string) string {
	var text strings.Builder
	must(io.Copy(&text, must(must(f.Files(f.ctx, id)).Open(f.ctx, path))))
	return text.String()
}

// gate is a program that runs until the gate is opened, or it is told to stop.
type gate chan struct{}

func (c gate) wait(g *sim.Guest) int {
	select {
	case <-c:
	case <-g.Terminated():
	case <-g.Context().Done():
	}
	return 0
}

func first(g *sim.Guest) bool { return g.Env["REKINDLE_ATTEMPT"] == "1" }

// must fails the test, by panic, on an error that the test does not provoke.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
