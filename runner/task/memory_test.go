package task

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

func TestMemorySeriesStaysSmallAndKeepsSpikes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const samples, spikeAt, spike = 20_000, 1234, 1 << 30
		m := &memorySeries{began: time.Now()}
		for i := range int64(samples) {
			time.Sleep(time.Second)
			if i == spikeAt {
				m.add(spike)
			} else {
				m.add(i % 1000)
			}
			if len(m.readings) > maxReadings {
				t.Fatalf("%d readings after %d samples", len(m.readings), i+1)
			}
		}
		got := m.unsaved()
		if !slices.Contains(got, ledger.Reading{At: (spikeAt + 1) * time.Second, Bytes: spike}) {
			t.Errorf("the spike is gone: %v", got)
		}
		if last := got[len(got)-1]; last != (ledger.Reading{At: samples * time.Second, Bytes: 999}) {
			t.Errorf("the series ends with %v, not the last sample", last)
		}
		for i := 1; i < len(got); i++ {
			if gap := got[i].At - got[i-1].At; gap <= 0 || gap > samples*time.Second/20 {
				t.Errorf("reading %d comes %v after the one before", i, gap)
			}
		}
	})
}
