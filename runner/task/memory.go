package task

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

// memorySeries records a command's memory over time.
type memorySeries struct {
	began time.Time

	mu       sync.Mutex
	readings []ledger.Reading
	// added counts readings, and saved those of them that the ledger has.
	added, saved int
}

func (m *memorySeries) add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.added++
	if m.readings = append(m.readings, ledger.Reading{At: time.Since(m.began), Bytes: bytes}); len(m.readings) > maxReadings {
		m.readings = downsample(m.readings, maxReadings*3/8)
	}
}

// downsample cuts the time into equal spans, and keeps of each its highest reading and
// its last. So no spike is lost, and none seems to have lasted.
func downsample(readings []ledger.Reading, spans time.Duration) (kept []ledger.Reading) {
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

// peak is the highest reading.
func (m *memorySeries) peak() (bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.readings {
		bytes = max(bytes, r.Bytes)
	}
	return bytes
}

// unsaved returns the whole series, or nil if the ledger has it already.
func (m *memorySeries) unsaved() []ledger.Reading {
	readings, _ := m.clone()
	return readings
}

func (m *memorySeries) clone() (_ []ledger.Reading, added int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.added == m.saved {
		return nil, m.added
	}
	return slices.Clone(m.readings), m.added
}

// saveOnTimer saves the series until ctx ends. A save that fails is covered by
// the next, or by the attempt's end.
func (m *memorySeries) saveOnTimer(ctx context.Context, claim *ledger.Claim) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Since(m.began)/20, fastestSave), slowestSave)):
		}
		if readings, added := m.clone(); readings != nil && claim.RecordMemory(ctx, readings) == nil {
			m.mu.Lock()
			m.saved = added
			m.mu.Unlock()
		}
	}
}
