package runner_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

// frozenRunner reports more capacity than any other, and then answers nothing.
func (f *fleet) frozenRunner(name string) {
	must(f.backend.Queue.OnPlace(name, func(queue.Placement) queue.Answer {
		<-f.ctx.Done()
		return queue.Later
	}))
	report := schemas.Runner{Name: name, Queues: []string{"default"}, MemoryBytes: 1 << 40, FreeMemoryBytes: 1 << 40, MaxVMs: 9}
	check(f.backend.Ledger.ReportRunner(f.ctx, report, time.Hour))
}

// frozenStore is a chunk store that lists nothing until its caller gives up.
type frozenStore struct{ checkpoint.Store }

func (frozenStore) List(ctx context.Context, _ string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		<-ctx.Done()
		yield("", ctx.Err())
	}
}

func wantUnavailable(t *testing.T, err error, cause string) {
	t.Helper()
	if !errors.Is(err, jobs.ErrUnavailable) && !errors.Is(err, client.ErrUnavailable) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an outage with %q", err, cause)
	}
}

func TestARefusedSandboxIsToldTheCause(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{MaxVMs: 1})
	for i := range 7 {
		f.frozenRunner(fmt.Sprint("frozen", i))
	}
	backend := jobstest.Connect(t, f.config)
	backend.Chunks = frozenStore{backend.Chunks}
	server := jobs.NewService(backend)
	create := func(spec schemas.SandboxSpec) error {
		spec.Image = f.image
		_, _, err := server.CreateSandbox(f.ctx, spec)
		return err
	}

	check(create(schemas.SandboxSpec{ID: "placed"}))
	var callers sync.WaitGroup
	callers.Go(func() {
		wantUnavailable(t, create(schemas.SandboxSpec{}), "no answer from runners frozen0, frozen1, frozen2 and 4 more")
	})
	callers.Go(func() {
		files := map[string]schemas.File{"a": {Blob: "sha256:" + strings.Repeat("0", 64)}}
		wantUnavailable(t, create(schemas.SandboxSpec{Files: files}), "the chunk store does not answer")
	})
	callers.Wait()

	check(jobstest.Client(f.stores.Redis).ClientPause(f.ctx, 3*time.Second).Err())
	callers.Go(func() { wantUnavailable(t, create(schemas.SandboxSpec{}), "Redis does not answer") })
	callers.Go(func() {
		_, err := server.Locate(f.ctx, "placed")
		wantUnavailable(t, err, "Redis does not answer")
	})
	callers.Wait()
	jobstest.Eventually(t, "Redis answers", func() bool { return jobstest.Client(f.stores.Redis).Ping(f.ctx).Err() == nil })

	f.stores.NATS.Stop()
	defer f.stores.NATS.Start()
	callers.Go(func() { wantUnavailable(t, create(schemas.SandboxSpec{}), "NATS does not answer") })
	callers.Go(func() {
		_, err := server.Locate(f.ctx, "placed")
		wantUnavailable(t, err, "NATS does not answer")
	})
	callers.Wait()
}

// pretendToHost opens a sandbox at an address, and answers the calls for it with touched.
func (f *fleet) pretendToHost(id, address string, touched func(*ledger.Claim) queue.Answer) {
	spec := schemas.SandboxSpec{ID: id, Image: f.image}.WithDefaults()
	t, _, err := f.backend.Ledger.CreateSandbox(f.ctx, ledger.NewSandbox{Spec: spec})
	check(err)
	claim := must(f.backend.Ledger.Claim(f.ctx, t.Ticket(), ledger.Claimant{Token: ledger.NewToken(), Runner: "other", Lease: time.Hour, Memory: t.Memory}))
	must(f.backend.Queue.OnSandboxCall(claim.Entry.Token, func(queue.Verb) queue.Answer { return touched(claim) }))
	check(claim.SetAddress(f.ctx, address))
}

func TestACallOutlastsItsSandboxFallingAsleep(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	c := must(client.New(apitest.Serve(t, api.New(f.Service, api.Config{}))))
	sleep := func(claim *ledger.Claim) { must(claim.Finish(f.ctx, ledger.Ending{Outcome: ledger.OutcomeSlept})) }

	// Its runner lets it go with the server's call unanswered, or just after answering.
	f.pretendToHost("unanswered", "http://127.0.0.1:1", func(claim *ledger.Claim) queue.Answer {
		sleep(claim)
		<-f.ctx.Done()
		return queue.Later
	})
	closed := apitest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		api.Problemf(http.StatusServiceUnavailable, "not open").Write(w)
	}))
	for _, id := range []string{"with-body", "without-body"} {
		f.pretendToHost(id, closed, func(claim *ledger.Claim) queue.Answer {
			sleep(claim)
			return queue.Yes
		})
	}
	for _, id := range []string{"unanswered", "with-body"} {
		if result, err := c.Sandbox(id).Exec(f.ctx, schemas.Exec{Command: []string{"ls"}}); err != nil || result.ExitCode != 0 {
			t.Errorf("%s: %+v, %v", id, result, err)
		}
	}
	if _, err := c.Sandbox("without-body").Processes(f.ctx); err != nil {
		t.Error(err)
	}
}

func TestTheServerGivesUpOnConnectingToARunner(t *testing.T) {
	f := newSandboxFleet(t)
	mute := must(net.Listen("tcp", "127.0.0.1:0")) // it never accepts, so no TLS handshake ends
	defer func() { check(mute.Close()) }()
	f.pretendToHost("a", "https://"+mute.Addr().String(), func(*ledger.Claim) queue.Answer { return queue.Yes })
	c := must(client.New(apitest.Serve(t, api.New(f.Service, api.Config{}))))
	_, err := c.Sandbox("a").Processes(f.ctx)
	wantUnavailable(t, err, "cannot reach the runner")
}
