package dashboard

import (
	"cmp"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// fleet is a server that asks for tokens, and a runner whose VMs are simulated.
type fleet struct {
	*client.Client        // an administrator's
	url, openURL   string // the second server asks for none
	guarded        handler
	service        *jobs.Service
	backend        *jobs.Backend
	image          string

	programs    sync.Map // by the id of a task or a sandbox
	fault       atomic.Pointer[fault]
	sandboxUses atomic.Int32 // the calls that reached the runner, less those that only peek
}

func startFleet(t *testing.T) *fleet {
	service, backend := jobstest.Service(t)
	tokens := apitest.Tokens(t)
	f := &fleet{service: service, backend: backend}
	f.image = "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{Cmd: []string{"program"}}, imagetest.Tar(t, imagetest.Dir("etc"))))

	var host *runner.Runner
	advertise := apitest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("peek") {
			f.sandboxUses.Add(1)
		}
		host.Handler(tokens).ServeHTTP(w, r)
	}))
	host = must(runner.New(t.Context(), backend, sim.New(f.runProgram), runner.Config{
		Dir: t.TempDir(), Name: "host-a", Memory: 4 * schemas.GiB, MaxVMs: 8, LocalImages: []string{"/"}, Advertise: advertise,
	}))
	jobstest.Background(t, host.Run)

	f.guarded = api.New(service, api.Config{Tokens: tokens, Log: backend.Log}).ServeHTTP
	f.url, f.openURL = f.serve(t, f.guarded), f.serve(t, api.New(service, api.Config{Log: backend.Log}).ServeHTTP)
	f.Client = must(client.New(apitest.Serve(t, f.guarded), client.WithToken(apitest.AdminToken)))
	return f
}

type handler = http.HandlerFunc

// fault answers the browser's requests for some URLs in the server's place.
type fault struct {
	prefix string
	handler
}

func (f *fleet) serve(t *testing.T, server handler) string {
	return apitest.Serve(t, handler(func(w http.ResponseWriter, r *http.Request) {
		if fault := f.fault.Load(); fault != nil && strings.HasPrefix(r.RequestURI, fault.prefix) {
			fault.ServeHTTP(w, r)
		} else {
			server(w, r)
		}
	}))
}

// intercept sets up a fault, until mend is called or the test ends.
func (f *fleet) intercept(b browser, prefix string, with func(mended <-chan struct{}) handler) (mend func()) {
	mended := make(chan struct{})
	f.fault.Store(&fault{prefix, with(mended)})
	mend = sync.OnceFunc(func() {
		f.fault.Store(nil)
		close(mended)
	})
	b.Cleanup(mend)
	return mend
}

func hangUp(<-chan struct{}) handler {
	return func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
}

func hang(mended <-chan struct{}) handler {
	return func(http.ResponseWriter, *http.Request) {
		<-mended
		panic(http.ErrAbortHandler)
	}
}

func (f *fleet) runProgram(g *sim.Guest) int {
	if program, ok := f.programs.Load(cmp.Or(g.Env["REKINDLE_SANDBOX_ID"], g.Env["REKINDLE_TASK_ID"])); ok {
		return program.(sim.Program)(g)
	}
	return gate(nil).wait(g)
}

// submit admits a task. With no program, it runs until it is stopped.
func (f *fleet) submit(b browser, spec schemas.Task, program sim.Program) {
	if spec.Image = cmp.Or(spec.Image, f.image); program != nil {
		f.programs.Store(spec.ID, program)
	}
	_, _, err := f.service.Submit(b.Context(), spec, "")
	check(err)
}

// gate holds a program until the test lets it go on, or it is told to stop.
type gate chan struct{}

func (c gate) wait(g *sim.Guest) int {
	select {
	case <-c:
	case <-g.Terminated():
	case <-g.Context().Done():
	}
	return 0
}

func say(g *sim.Guest, text string) { must(g.Stdout.Write([]byte(text))) }
