package platform

import "testing"

func TestStarvation(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name                    string
		pinned, refault, faults int64
		starved                 bool
	}{
		{"thrashing at the limit", 127 * mib, 4 * mib, 50, true},
		{"reading a big file again", 127 * mib, 40 * mib, 0, false},
		{"a mapped database bigger than the cache", 60 * mib, 40 * mib, 500, false},
		{"a rare fault near the limit", 127 * mib, 64 << 10, 1, false},
	} {
		watch, starved := starvation{limit: 128 * mib}, false
		for i := range int64(20) {
			starved = starved || watch.observe(pressure{pinned: c.pinned, refaulted: i * c.refault, majorFaults: i * c.faults})
		}
		if starved != c.starved {
			t.Errorf("%s: starved is %v", c.name, starved)
		}
	}
}
