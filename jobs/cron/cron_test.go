package cron_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/cron"
)

func TestNext(t *testing.T) {
	const york, howe = "America/New_York", "Australia/Lord_Howe"
	for name, c := range map[string]struct{ cron, zone, times string }{ // the first time is the start
		"weekdays":                {"30 6 * * MON-FRI", "", "2026-01-02T06:30Z 2026-01-05T06:30Z"},
		"leap day":                {"0 0 29 2 *", york, "2025-01-01T00:00Z 2028-02-29T00:00-05:00 2032-02-29T00:00-05:00"},
		"skipped":                 {"30 2 * * *", york, "2026-03-07T02:30-05:00 2026-03-08T03:00-04:00 2026-03-09T02:30-04:00"},
		"skipped, months ahead":   {"30 2 8 3 *", york, "2025-06-01T00:00Z 2026-03-08T03:00-04:00 2027-03-08T02:30-05:00"},
		"skipped onto another":    {"0 2,3 * * *", york, "2026-03-08T00:00-05:00 2026-03-08T03:00-04:00 2026-03-09T02:00-04:00"},
		"after the gap":           {"30 3 * * *", york, "2026-03-07T03:30-05:00 2026-03-08T03:30-04:00"},
		"repeated":                {"30 1 * * *", york, "2026-10-31T01:30-04:00 2026-11-01T01:30-04:00 2026-11-02T01:30-05:00"},
		"from within the repeat":  {"30 1 * * *", york, "2026-11-01T01:10-05:00 2026-11-02T01:30-05:00"},
		"after the repeat":        {"0 2 * * *", york, "2026-10-31T02:00-04:00 2026-11-01T02:00-05:00"},
		"hourly in spring":        {"30 * * * *", york, "2026-03-08T01:30-05:00 2026-03-08T03:30-04:00"},
		"hourly in autumn":        {"@hourly", york, "2026-11-01T00:00-04:00 2026-11-01T01:00-04:00 2026-11-01T01:00-05:00 2026-11-01T02:00-05:00"},
		"no midnight":             {"@daily", "America/Sao_Paulo", "2018-11-03T00:00-03:00 2018-11-04T01:00-02:00 2018-11-05T00:00-02:00"},
		"half an hour skipped":    {"15 2 * * *", howe, "2026-10-03T02:15+10:30 2026-10-04T02:30+11:00 2026-10-05T02:15+11:00"},
		"half an hour repeated":   {"45 1 * * *", howe, "2026-04-04T01:45+11:00 2026-04-05T01:45+11:00 2026-04-06T01:45+10:30"},
		"a far leap year's end":   {"0 12 * * *", york, "2040-12-30T12:00-05:00 2040-12-31T12:00-05:00 2041-01-01T12:00-05:00"},
		"an interval has no zone": {"@every 24h", york, "2026-03-07T12:00-05:00 2026-03-08T13:00-04:00"},
	} {
		times, err := cron.Parse(c.cron, c.zone)
		if err != nil {
			t.Fatal(name, err)
		}
		var last time.Time
		for text := range strings.FieldsSeq(c.times) {
			want, err := time.Parse("2006-01-02T15:04Z07:00", text)
			if err != nil {
				t.Fatal(err)
			}
			if got := times.Next(last, last); !last.IsZero() && !got.Equal(want) {
				t.Errorf("%s: after %v comes %v, want %v", name, last, got.In(want.Location()), want)
			}
			last = want
		}
	}
}

func TestAnIntervalKeepsItsPhase(t *testing.T) {
	times, err := cron.Parse("@every 10s", "")
	if got := times.Next(time.Unix(3, 0), time.Unix(47, 5)); err != nil || got.Unix() != 53 {
		t.Errorf("got %d, %v", got.Unix(), err)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range [][3]string{
		{"0 0 30 2 *", "", "never due"}, {", * * * * *", "", "never due"},
		{"@every 10ms", "", "whole seconds"}, {"@every 1500ms", "", "whole seconds"}, {"@every -1s", "", "whole seconds"},
		{"TZ=UTC", "", "as timezone"}, {"* * *", "", "write minute"}, {"61 * * * *", "", "above maximum"}, {"@reboot", "", "write minute"},
		{"@daily", "Mars/Olympus", "timezone:"}, {"@daily", "Local", "timezone:"},
	} {
		if _, err := cron.Parse(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: %v", c, err)
		}
	}
}
