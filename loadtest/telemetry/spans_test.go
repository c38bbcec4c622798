package telemetry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/loadtest/internal/collector"
)

// spansOf returns the spans of a task or a sandbox, in the order in which they began.
func (f *fleet) spansOf(id string) []collector.Span {
	spans, named := f.collector.Spans(), map[string]bool{}
	for _, s := range spans {
		named[string(s.SpanId)] = collector.Attribute(s.Attributes, "rekindle.task.id") == id || collector.Attribute(s.Attributes, "rekindle.sandbox.id") == id
	}
	// The parts of a step have no attributes.
	spans = slices.DeleteFunc(spans, func(s collector.Span) bool { return !named[string(s.SpanId)] && !named[string(s.ParentSpanId)] })
	slices.SortStableFunc(spans, func(a, b collector.Span) int { return cmp.Compare(a.StartTimeUnixNano, b.StartTimeUnixNano) })
	return spans
}

// outline draws the spans below a parent, as name(children).
func outline(spans []collector.Span, parent string) string {
	var parts []string
	for _, s := range spans {
		if fmt.Sprintf("%x", s.ParentSpanId) != parent {
			continue
		}
		part := s.Name
		if outcome := collector.Attribute(s.Attributes, "rekindle.outcome"); outcome != "" {
			part += ":" + outcome
		}
		if children := outline(spans, fmt.Sprintf("%x", s.SpanId)); children != "" {
			part += "(" + children + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}
