package bench

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/collector"
)

// BenchmarkSpans says where the time goes when a sandbox is created and runs a command, by the daemon's own traces.
func BenchmarkSpans(b *testing.B) {
	traces := collector.Start(b)
	b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", traces.URL)
	d := startDev(b)
	d.warmUp()
	began := uint64(time.Now().UnixNano())
	note("span\tbegins after its parent, ms\ttakes, ms")
	note("the client's two calls\t\t%s", interleave(scaled(30), d.firstCommand)[0])
	d.Stop(b) // which exports the rest

	spans := map[string]*otlp.Span{}
	for _, s := range traces.Spans() {
		if s.StartTimeUnixNano >= began {
			spans[string(s.SpanId)] = s.Span
		}
	}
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
