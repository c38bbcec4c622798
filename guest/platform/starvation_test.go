package platform

import "testing"

func TestStarvation(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name                    string
		pinned, refault, faults int64
		// every is how many samples pass between faults.
		every   int64
		starved bool
	}{
		{"thrashing at the limit", 127 * mib, 4 * mib, 50, 1, true},
		{"thrashing on a slow host", 127 * mib, mib, 30, 4, true},
		{"reading a big file again, with a fault now and then", 127 * mib, 40 * mib, 1, 4, false},
		{"bursts of faults, far apart", 127 * mib, 40 * mib, 500, calmSamples + 1, false},
		{"reading a big file again", 127 * mib, 40 * mib, 0, 1, false},
		{"a mapped database bigger than the cache", 60 * mib, 40 * mib, 500, 1, false},
		{"a rare fault near the limit", 127 * mib, 64 << 10, 1, 1, false},
	} {
		watch, starved := starvation{limit: 128 * mib}, false
		for i := range int64(200) {
			starved = starved || watch.observe(pressure{pinned: c.pinned, refaulted: i * c.refault, majorFaults: i / c.every * c.faults})
		}
		if starved != c.starved {
			t.Errorf("%s: starved is %v", c.name, starved)
		}
	}
}
