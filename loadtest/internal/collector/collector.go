// Package collector receives the traces that daemons export.
package collector

import (
	"context"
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

// Collector receives OTLP on loopback, over HTTP and gRPC alike.
type Collector struct {
	otlp.UnimplementedTraceServiceServer
	URL string

	mu    sync.Mutex
	spans []Span
	raw   strings.Builder
}

// Span is one that a Collector has received.
type Span struct {
	*trace.Span
	// Sender is the service's name, and the instance that the test has named.
	Sender string
}

// Start starts one, which ends with the test.
func Start(t testing.TB) *Collector {
	c, rpc, mux := &Collector{}, grpc.NewServer(), http.NewServeMux()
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
	c.URL = server.URL
	return c
}

// Export implements the gRPC service.
func (c *Collector) Export(_ context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw.WriteString(request.String())
	for _, from := range request.ResourceSpans {
		sender := Attribute(from.Resource.Attributes, "service.name") + "/" + Attribute(from.Resource.Attributes, "service.instance.id")
		for _, scope := range from.ScopeSpans {
			for _, s := range scope.Spans {
				c.spans = append(c.spans, Span{s, sender})
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

// Text is all that has arrived.
func (c *Collector) Text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw.String()
}

// Spans lists those that have arrived.
func (c *Collector) Spans() []Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Attribute returns a text attribute, or "".
func Attribute(attributes []*common.KeyValue, key string) string {
	for _, kv := range attributes {
		if kv.Key == key {
			return kv.Value.GetStringValue()
		}
	}
	return ""
}
