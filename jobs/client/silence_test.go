package client_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// freezing answers with a keep-alive and a piece of output, until it is frozen.
type freezing struct{ frozen atomic.Bool }

func (f *freezing) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.frozen.Load() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("\n" + `{"data": "aGk="}` + "\n"))}, nil
}

func TestASilentServerIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, ctx := new(freezing), t.Context()
		c := must(client.New("localhost", client.WithHTTPClient(&http.Client{Transport: server})))
		for piece, err := range c.Logs(ctx, "a", client.LogOptions{Follow: true}) {
			if string(piece.Data) != "hi" || err != nil {
				t.Fatalf("got %+v, %v", piece, err)
			}
		}

		server.frozen.Store(true)
		for name, call := range map[string]struct {
			limit time.Duration
			do    func() error
		}{
			"exec": {30 * time.Second, func() error {
				_, err := c.Sandbox("a").Exec(ctx, schemas.Exec{Command: []string{"true"}})
				return err
			}},
			"status": {time.Minute, func() error { _, err := c.Status(ctx, "a"); return err }},
			"wait":   {11 * time.Minute, func() error { _, err := c.Wait(ctx, "a"); return err }},
		} {
			began := time.Now()
			if err := call.do(); !errors.Is(err, client.ErrSilent) || time.Since(began) > call.limit {
				t.Errorf("%s gave %v after %s", name, err, time.Since(began))
			}
		}
	})
}
