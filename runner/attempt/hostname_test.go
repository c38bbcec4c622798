package attempt

import (
	"strings"
	"testing"
)

func TestEveryIDGivesAHostNameOfItsOwn(t *testing.T) {
	long := strings.Repeat("a", 63)
	for _, id := range []string{"a", "Report-42", "42nd", long} {
		if got := hostname(id); got != id {
			t.Errorf("%q became %q", id, got)
		}
	}
	taken := map[string]bool{"report-42": true}
	for _, id := range []string{long + "1", long + "2", "report_42", "42", "0x2a", "-a", "a-", "_", "-", strings.Repeat("_", 64)} {
		got := hostname(id)
		if len(got) > 63 || strings.Contains(got, "_") || strings.Trim(got, "-") != got || strings.Trim(got, "0123456789abcdefx") == "" || taken[got] {
			t.Errorf("%q became %q", id, got)
		}
		taken[got] = true
	}
}
