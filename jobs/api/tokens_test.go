package api_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// A WebSocket has hijacked its connection, and may pay no heed to its request's context.
func TestRevokingCutsAHijackedConnection(t *testing.T) {
	for _, header := range []string{"Authorization", "X-Api-Key", "Rekindle-Token"} {
		tokens, ended := apitest.Tokens(t), make(chan error, 1)
		url := apitest.Serve(t, tokens.CutRevoked(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				_, err = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
			ended <- err
		})))
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		if req.Header.Set(header, apitest.AliceToken); header == "Authorization" {
			req.Header.Set(header, "Bearer "+apitest.AliceToken)
		}
		resp, err := (&http.Client{Timeout: jobstest.Timeout}).Do(req)
		if err != nil {
			t.Fatal(err)
		}
		// To give a token to another owner is to revoke it.
		if err := tokens.Set([]byte("owner bob " + apitest.AliceToken)); err != nil {
			t.Fatal(err)
		}
		if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the handler's read ended with %v", header, err)
		}
		_ = resp.Body.Close()
	}
}
