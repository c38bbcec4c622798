package share_test

import (
	"maps"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/share"
)

func TestCutsComeFromWhoeverHoldsMost(t *testing.T) {
	held := map[string]int64{"ann": 100, "bob": 60, "cy": 1}
	for amount, want := range map[int64]map[string]int64{
		0:   {},
		40:  {"ann": 40},
		60:  {"ann": 50, "bob": 10},
		158: {"ann": 99, "bob": 59},
		500: held,
	} {
		if got := share.Cuts(held, amount); !maps.Equal(got, want) {
			t.Errorf("to free %d: %v, want %v", amount, got, want)
		}
	}
}
