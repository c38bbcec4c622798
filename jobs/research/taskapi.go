package research

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
)

// taskAPI calls the HTTP API that Rekindle serves inside every task.
type taskAPI struct{ client http.Client }

type progress struct {
	Done    int    `json:"done"`
	Total   int    `json:"total"`
	Message string `json:"message"`
}

func newTaskAPI(runDir string) *taskAPI {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(runDir, "api.sock"))
	}
	// No timeout: a checkpoint waits out an outage of the stores.
	return &taskAPI{client: http.Client{Transport: &http.Transport{DialContext: dial}}}
}

// put sends a checkpoint, progress or result.
func (t *taskAPI) put(ctx context.Context, what string, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode %s: %w", what, err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://rekindle/"+what, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("send %s: %w", what, err)
	}
	resp, err := t.client.Do(req)
	if err != nil {
		return fmt.Errorf("send %s: %w", what, err)
	}
	defer resp.Body.Close() //nolint:errcheck // only read from
	if resp.StatusCode >= http.StatusMultipleChoices {
		reason, _ := io.ReadAll(resp.Body) // the status alone will do
		return fmt.Errorf("send %s: %s: %s", what, resp.Status, bytes.TrimSpace(reason))
	}
	return nil
}

func (t *taskAPI) close() { t.client.CloseIdleConnections() }
