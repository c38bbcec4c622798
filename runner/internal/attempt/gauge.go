package attempt

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

const (
	// maxReadings bounds an attempt's series, however long it runs.
	maxReadings = 128
	// A series is saved less often as the attempt ages, and each reading covers more time.
	fastestSave = 2 * time.Second
	slowestSave = time.Minute
)

// gauge keeps the course of a command's memory.
type gauge struct {
	began time.Time

	mu       sync.Mutex
	readings []ledger.Reading
	// added counts readings, and saved those of them that the ledger has.
	added, saved int
}

func (g *gauge) add(bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.added++
	if g.readings = append(g.readings, ledger.Reading{At: time.Since(g.began), Bytes: bytes}); len(g.readings) > maxReadings {
		g.readings = thin(g.readings, maxReadings*3/8)
	}
}

// thin cuts the time into equal spans, and keeps of each its highest reading and
// its last. So no spike is lost, and none seems to have lasted.
func thin(readings []ledger.Reading, spans time.Duration) (kept []ledger.Reading) {
	width := readings[len(readings)-1].At/spans + 1
	var peak ledger.Reading
	for i, r := range readings {
		if r.Bytes >= peak.Bytes {
			peak = r
		}
		if i+1 < len(readings) && readings[i+1].At/width == r.At/width {
			continue
		}
		if peak != r {
			kept = append(kept, peak)
		}
		kept, peak = append(kept, r), ledger.Reading{}
	}
	return kept
}

// unsaved returns the whole series, or nil if the ledger has it already.
func (g *gauge) unsaved() []ledger.Reading {
	readings, _ := g.snapshot()
	return readings
}

func (g *gauge) snapshot() (_ []ledger.Reading, added int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.added == g.saved {
		return nil, g.added
	}
	return slices.Clone(g.readings), g.added
}

// saveOnTimer saves the series until ctx ends. A save that fails is made good by
// the next, or by the attempt's end.
func (g *gauge) saveOnTimer(ctx context.Context, claim *ledger.Claim) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Since(g.began)/20, fastestSave), slowestSave)):
		}
		if readings, added := g.snapshot(); readings != nil && claim.RecordMemory(ctx, readings) == nil {
			g.mu.Lock()
			g.saved = added
			g.mu.Unlock()
		}
	}
}
