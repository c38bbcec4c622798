package sentinel

import (
	"slices"
	"testing"
)

func TestWhichViewIsBelieved(t *testing.T) {
	right, stray, strayForLong := view{primary: "b", epoch: 15}, view{primary: "c", epoch: 15}, view{primary: "c", epoch: 15, down: true}
	old := view{primary: "c", epoch: 14}
	for name, test := range map[string]struct {
		views    []view
		disputed bool
	}{
		"the newest, though alone":      {[]view{old, old, right}, false},
		"the majority of the newest":    {[]view{stray, right, right}, false},
		"once the stray one has waited": {[]view{strayForLong, right, right}, true},
		"with the third one silent":     {[]view{strayForLong, right}, true},
	} {
		for range 2 {
			slices.Reverse(test.views)
			if best, disputed := judge(test.views); best.primary != right.primary || disputed != test.disputed {
				t.Errorf("%s: believed %+v, and found a dispute: %t", name, best, disputed)
			}
		}
	}
}
