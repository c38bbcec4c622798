package isolation

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// tapTraces collects the spans of the daemons that start later, as protobuf, which
// leaves text as it is. The function that it returns gives those that have arrived.
func tapTraces(t *testing.T) func() string {
	var (
		mu     sync.Mutex
		record strings.Builder
	)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&record, r.Body) // a short record counts as a blind search
	}))
	t.Cleanup(collector.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "200")
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return record.String()
	}
}
