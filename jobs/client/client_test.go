package client_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// must fails the running test by a panic, which keeps set-up to one line a step.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("error %v, want %q in it", err, part)
	}
}

func wantKind(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("error %v, want %v", err, kind)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestLifeOfATask(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), apitest.Start(t)
	url := apitest.Serve(t, http.StripPrefix("/jobs", api.New(server.Service, api.Config{Tokens: apitest.Tokens(t)}))) + "/jobs/"
	c := must(client.New(url, client.WithToken(apitest.AliceToken+"\n")))
	wantKind(t, errOf(must(client.New(url)).Runners(ctx)), client.ErrUnauthorized)

	const exact = `{"n":12345678901234567890123,"s":"<>"}`
	task := schemas.Task{ID: "a", Image: "alpine", Input: json.RawMessage(exact), Tags: map[string]string{"k": "a&b"}}
	if status := must(c.Submit(ctx, task)); string(status.Spec.Input) != exact || status.Spec.Owner != "alice" {
		t.Errorf("submitted %+v", status.Spec)
	}
	wantKind(t, errOf(c.Submit(ctx, schemas.Task{ID: "a", Image: "debian"})), client.ErrConflict)
	if page := must(c.List(ctx, client.Filter{State: schemas.StateQueued, Tags: task.Tags})); len(page.Tasks) != 1 {
		t.Errorf("listed %+v", page)
	}
	if p, ok := errors.AsType[*client.Problem](errOf(c.List(ctx, client.Filter{State: "done"}))); !ok || p.Field != "state" {
		t.Errorf("problem %+v, want one about state", p)
	}
	must(c.Cancel(ctx, "a"))
	must(c.Retry(ctx, "a", schemas.Overrides{Memory: schemas.GiB}))

	const odd = "/w/a b?#%\xff"
	attempt := server.Claim(t, "a")
	attempt.Checkpoint("7", apitest.File{Path: odd, Content: "text", Mode: 0o700})
	attempt.Succeed(exact)
	if status := must(c.Wait(ctx, "a")); string(status.Result) != exact || status.Attempts[0].MemoryBytes != 1<<30 {
		t.Errorf("ended as %+v", status)
	}
	file := must(c.OpenFile(ctx, "a", odd))
	if text := must(io.ReadAll(file)); string(text) != "text" || file.Mode != 0o700 || !file.ModTime.Equal(apitest.FileTime) {
		t.Errorf("read %q from %+v", text, file)
	}
	check(file.Close())
	if state, entries := must(c.State(ctx, "a")), must(c.ReadDir(ctx, "a", "/w")); string(state) != "7" || len(entries) != 1 || entries[0].Size != 4 {
		t.Errorf("state %q, entries %+v", state, entries)
	}
	wantKind(t, errOf(c.OpenFile(ctx, "a", "/w")), client.ErrFolder)

	wantKind(t, c.Remove(ctx, "b/../a"), client.ErrNotFound)
	check(c.Remove(ctx, "a"))
	wantKind(t, errOf(c.Wait(ctx, "a")), client.ErrNotFound)
}

func TestWrongAddressFailsAtOnce(t *testing.T) {
	for _, url := range []string{"", "nats://localhost:4222", "http://", "http://a b"} {
		wantError(t, errOf(client.New(url)), "not an HTTP URL")
	}
	impatient := []client.Option{
		client.WithPatience(time.Second),
		client.WithOutageHandler(func(cause error) { t.Errorf("waited out %v", cause) }),
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	_, err := must(client.New(strings.TrimPrefix(closed.URL, "http://"), impatient...)).Wait(t.Context(), "a")
	if _, ok := errors.AsType[*client.UnreachableError](err); !ok {
		t.Errorf("error %v, want an UnreachableError", err)
	}

	for want, other := range map[string]http.Handler{
		"not as a Rekindle server does":        http.NotFoundHandler(),
		"redirects to /elsewhere":              http.RedirectHandler("/elsewhere", http.StatusMovedPermanently),
		"does not answer as a Rekindle server": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
	} {
		wantError(t, errOf(must(client.New(apitest.Serve(t, other), impatient...)).Submit(t.Context(), schemas.Task{Image: "alpine"})), want)
	}
}
