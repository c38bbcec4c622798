// Package apitest serves the HTTP API to tests, on a real NATS and a real
// Redis, and lets them play the runner.
package apitest

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// The tokens that [Tokens] accepts.
const (
	AliceToken = "alice-0123456789abcdef"
	BobToken   = "bob-0123456789abcdef"
	AdminToken = "admin-0123456789abcdef"
)

// Server is an API with no tokens, on loopback until the test ends.
type Server struct {
	URL     string
	Service *jobs.Service
	Backend *jobs.Backend
}

// Start starts the stores and a server on them.
func Start(t testing.TB) *Server {
	t.Helper()
	svc, backend := jobstest.Service(t)
	return &Server{URL: Serve(t, api.New(svc, api.Config{Log: backend.Log})), Service: svc, Backend: backend}
}

// Serve serves h on loopback until the test ends, and returns its URL.
func Serve(t testing.TB, h http.Handler) string {
	server := httptest.NewUnstartedServer(h)
	server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

// Tokens returns tokens for the owners alice and bob, and an administrator.
func Tokens(t testing.TB) *api.Tokens {
	t.Helper()
	tokens := new(api.Tokens)
	check(t, tokens.Set([]byte("owner alice "+AliceToken+"\nowner bob "+BobToken+"\nadmin "+AdminToken+"\n")))
	return tokens
}

// Failer is what the fixtures need of a test, or of a test script.
type Failer interface {
	Fatalf(format string, args ...any)
}

func check(t Failer, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
