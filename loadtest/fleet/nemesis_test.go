package fleet

import (
	"fmt"
	"slices"
	"testing"
)

func TestFaultsFollowTheSeedAndBeginWithEveryKind(t *testing.T) {
	plan := func(seed uint64) (faults []string, names map[string]bool) {
		names = map[string]bool{}
		for f := range Faults(seed) {
			faults, names[f.kind.name] = append(faults, fmt.Sprint(f.kind.name, f.Duration, f.victimIndex, f.lossy)), true
			if len(faults) == len(kinds) {
				break
			}
		}
		return faults, names
	}
	first, names := plan(1)
	again, _ := plan(1)
	other, _ := plan(2)
	if !slices.Equal(first, again) || slices.Equal(first, other) || len(names) != len(kinds) {
		t.Errorf("seed 1 gives %q and then %q; seed 2 gives %q", first, again, other)
	}
}
