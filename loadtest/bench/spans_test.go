package bench

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// BenchmarkSpans says where the time goes when a sandbox is created and runs a command, by the daemon's own traces.
func BenchmarkSpans(b *testing.B) {
	var mu sync.Mutex
	spans := map[string]*otlp.Span{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &export) != nil {
			b.Errorf("an export is unreadable: %v", err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range export.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, span := range scope.Spans {
					spans[string(span.SpanId)] = span
				}
			}
		}
	}))
	defer server.Close()
	b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	d := startDev(b)
	d.warmUp()
	began := uint64(time.Now().UnixNano())
	note("span\tbegins after its parent, ms\ttakes, ms")
	note("the client's two calls\t\t%s", interleave(scaled(30), d.firstCommand)[0])
	d.Stop(b) // which exports the rest

	mu.Lock()
	defer mu.Unlock()
	maps.DeleteFunc(spans, func(_ string, s *otlp.Span) bool { return s.StartTimeUnixNano < began })
	noteChildren(spans, "", 0)
}

// noteChildren adds a row for each name of span below those of a name, in the order in which they begin.
func noteChildren(spans map[string]*otlp.Span, parentName string, depth int) {
	begins, takes := map[string]sample{}, map[string]sample{}
	for _, s := range spans {
		if parent := spans[string(s.ParentSpanId)]; parent.GetName() == parentName {
			var after uint64
			if parent != nil {
				after = s.StartTimeUnixNano - parent.StartTimeUnixNano
			}
			begins[s.Name] = append(begins[s.Name], millis(time.Duration(after)))
			takes[s.Name] = append(takes[s.Name], millis(time.Duration(s.EndTimeUnixNano-s.StartTimeUnixNano)))
		}
	}
	inOrder := func(x, y string) int {
		return cmp.Or(cmp.Compare(begins[x].median(), begins[y].median()), cmp.Compare(x, y))
	}
	for _, name := range slices.SortedFunc(maps.Keys(begins), inOrder) {
		note("%s%s\t%s\t%s", strings.Repeat("  ", depth), name, round(begins[name].median()), takes[name])
		noteChildren(spans, name, depth+1)
	}
}
