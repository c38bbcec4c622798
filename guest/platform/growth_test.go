package platform

import "testing"

func TestCodeCountsOnlyWhileItIsReadBack(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name                        string
		code, refault, faults, most int64
	}{
		{"a browser without room for its code", 200 * mib, 2 * mib, 30, 290 * mib},
		{"a browser with room", 200 * mib, 0, 30, 90 * mib},
		{"reading a big file again", 200 * mib, 40 * mib, 0, 90 * mib},
		{"a mapped database bigger than the cache", 2 * mib, 40 * mib, 500, 92 * mib},
	} {
		watch, most := needs{code: func() int64 { return c.code }}, int64(0)
		for i := range int64(200) {
			most = max(most, watch.observe(pressure{pinned: 90 * mib, refaulted: 1<<40 + i*c.refault, majorFaults: 1e6 + i*c.faults}))
		}
		if most != c.most {
			t.Errorf("%s: it needs %d MiB, want %d", c.name, most/mib, c.most/mib)
		}
	}
}
