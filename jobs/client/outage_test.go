package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// restartable is a server that a client finds again, on whichever port it has by then.
type restartable struct {
	handler http.Handler
	address atomic.Pointer[string] // nil while it is down
	stop    func()
}

func (r *restartable) start(t *testing.T) {
	running, cancel := context.WithCancel(t.Context())
	server := httptest.NewUnstartedServer(r.handler)
	server.Config.BaseContext = func(net.Listener) context.Context { return running }
	server.Start()
	r.address.Store(new(server.Listener.Addr().String()))
	r.stop = func() {
		r.address.Store(nil)
		cancel()
		server.Close()
	}
	t.Cleanup(r.stop)
}

func (r *restartable) client(opts ...client.Option) *client.Client {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		if address := r.address.Load(); address != nil {
			return new(net.Dialer).DialContext(ctx, network, *address)
		}
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}
	return must(client.New("localhost", append(opts, client.WithHTTPClient(&http.Client{Transport: &http.Transport{DialContext: dial}}))...))
}

// asText sends what a follower yields as text, and closes the channel at its end.
func asText[T any](wg *sync.WaitGroup, seq iter.Seq2[T, error], text func(T) string) <-chan string {
	out := make(chan string, 100)
	wg.Go(func() {
		defer close(out)
		for v, err := range seq {
			if err != nil {
				out <- err.Error()
			} else {
				out <- text(v)
			}
		}
	})
	return out
}

func TestFollowersResumeAcrossRestarts(t *testing.T) {
	t.Parallel()
	ctx, stores := t.Context(), apitest.Start(t)
	server := &restartable{handler: api.New(stores.Service, api.Config{})}
	server.start(t)
	c := server.client()
	must(c.Submit(ctx, schemas.Task{ID: "a", Image: "alpine"}))
	attempt := stores.Claim(t, "a")

	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	events := asText(&wg, c.Events(ctx, "a"), func(e schemas.Event) string { return string(e.Type) + e.Message })
	output := asText(&wg, c.Logs(ctx, "a", client.LogOptions{Follow: true}), func(o schemas.Output) string { return string(o.Data) })
	expect := func(from <-chan string, want ...string) {
		t.Helper()
		for _, want := range want {
			if got := <-from; got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	expect(events, "queued", "started")
	for round := range 3 {
		server.stop()
		step := fmt.Sprint(round)
		attempt.Progress(1, 1, step)
		attempt.Write(schemas.Stdout, step)
		server.start(t)
		expect(events, "progress"+step)
		expect(output, step)
	}
	attempt.Succeed("")
	expect(events, "succeeded", "")
	expect(output, "")

	hasty := server.client(client.WithPatience(time.Millisecond))
	must(hasty.Status(ctx, "a"))
	server.stop()
	wantError(t, errOf(hasty.Status(ctx, "a")), "cannot reach the server")
}

func TestLostAnswers(t *testing.T) {
	t.Parallel()
	ctx, stores := t.Context(), apitest.Start(t)
	handler := api.New(stores.Service, api.Config{})
	var toLose atomic.Int32
	c := must(client.New(apitest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if toLose.Add(-1) >= 0 {
			handler.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	}))))

	toLose.Store(3)
	id := must(c.Submit(ctx, schemas.Task{Image: "alpine", Files: map[string]schemas.File{"f": {From: "client.go"}}})).ID
	toLose.Store(2)
	must(c.Submit(ctx, schemas.Task{Image: "debian"}))
	if page := must(c.List(ctx, client.Filter{})); len(page.Tasks) != 2 {
		t.Errorf("two submissions made %d tasks", len(page.Tasks))
	}

	// Repeating it would report a conflict, or retry the task a second time.
	must(c.Cancel(ctx, id))
	toLose.Store(1)
	wantError(t, errOf(c.Retry(ctx, id, schemas.Overrides{})), "cannot reach the server")
}
