package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// collector receives OTLP on loopback, over HTTP and gRPC alike.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	url string

	mu    sync.Mutex
	spans []span
	raw   strings.Builder
}

type span struct {
	*trace.Span
	// sender is the service's name, and the instance that the test has named.
	sender string
}

func startCollector(t *testing.T) *collector {
	c, rpc, mux := &collector{}, grpc.NewServer(), http.NewServeMux()
	otlp.RegisterTraceServiceServer(rpc, c)
	mux.Handle("/", rpc)
	mux.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, r *http.Request) {
		var request otlp.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err == nil && proto.Unmarshal(body, &request) == nil {
			_, _ = c.Export(r.Context(), &request)
		}
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *collector) Export(_ context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw.WriteString(request.String())
	for _, from := range request.ResourceSpans {
		sender := value(from.Resource.Attributes, "service.name") + "/" + value(from.Resource.Attributes, "service.instance.id")
		for _, scope := range from.ScopeSpans {
			for _, s := range scope.Spans {
				c.spans = append(c.spans, span{s, sender})
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func (c *collector) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw.String()
}

// of returns the spans of a task or a sandbox, in the order in which they began.
func (c *collector) of(id string) []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	named := map[string]bool{}
	for _, s := range c.spans {
		named[string(s.SpanId)] = value(s.Attributes, "rekindle.task.id") == id || value(s.Attributes, "rekindle.sandbox.id") == id
	}
	// The parts of a step have no attributes.
	spans := slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return !named[string(s.SpanId)] && !named[string(s.ParentSpanId)] })
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.StartTimeUnixNano, b.StartTimeUnixNano) })
	return spans
}

// outline draws the spans below a parent, as name(children).
func outline(spans []span, parent string) string {
	var parts []string
	for _, s := range spans {
		if fmt.Sprintf("%x", s.ParentSpanId) != parent {
			continue
		}
		part := s.Name
		if outcome := value(s.Attributes, "rekindle.outcome"); outcome != "" {
			part += ":" + outcome
		}
		if children := outline(spans, fmt.Sprintf("%x", s.SpanId)); children != "" {
			part += "(" + children + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func value(attributes []*common.KeyValue, key string) string {
	for _, kv := range attributes {
		if kv.Key == key {
			return kv.Value.GetStringValue()
		}
	}
	return ""
}
