package schemas_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDenseYAMLIsRefusedBeforeItIsParsed(t *testing.T) {
	for _, text := range []string{
		"input: [" + strings.Repeat("0,", 600_000) + "]",
		"input: {" + strings.Repeat("a,", 600_000) + "}",
		"input:\n" + strings.Repeat("-\n", 1_100_000),
		"input:\n" + strings.Repeat("- #\n", 400_000),
		strings.Repeat("a:\n", 600_000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		wantRefusal(t, text, "a million values")
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; spent > 10*uint64(len(text)) {
			t.Errorf("refusing %.20q, of %d bytes, took %d", text, len(text), spent)
		}
	}
}

func TestParseCostCoversTheResult(t *testing.T) {
	heap := func() schemas.Size {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return schemas.Size(stats.HeapAlloc)
	}
	for _, text := range []string{
		strings.Repeat("- image: i\n", 2000),
		strings.Repeat(`{"image":"i","env":{"A":1},"tags":{"a":1},"files":{"a":""}}`, 2000),
		"- &t {image: i, command: [" + strings.Repeat("a,", 500) + "]}\n" + strings.Repeat("- *t\n", 200),
	} {
		before := heap()
		tasks, err := schemas.ParseTasks([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if kept, cost := heap()-before, schemas.ParseCost([]byte(text)); kept > cost {
			t.Errorf("%.30q keeps %v, and its cost is given as %v", text, kept, cost)
		}
		runtime.KeepAlive(tasks)
	}
}
