// Package cron says when a cron expression is due in a time zone.
//
// The library parses, and finds times at a fixed offset. Given a zone, it would never fire
// at a time that a change of the clocks skips, and would fire twice at one that it repeats.
package cron

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a server's image may have no zones

	"github.com/robfig/cron/v3"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	everyHour   = 1<<24 - 1
	maxInterval = 366 * 24 * time.Hour
)

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Times are those of an expression. It has either an interval or fields.
type Times struct {
	interval time.Duration
	fields   *cron.SpecSchedule
	zone     *time.Location
}

// Parse reads an expression and the name of a zone. Its error is a [*schemas.FieldError].
func Parse(expression, timezone string) (t Times, err error) {
	if t.zone, err = time.LoadLocation(timezone); err != nil || timezone == "Local" || timezone == "localtime" { // servers may differ in those
		return t, &schemas.FieldError{Field: "timezone", Reason: fmt.Sprintf("%.80q is not a zone such as Europe/Berlin or UTC", timezone)}
	}
	if interval, ok := strings.CutPrefix(expression, "@every "); ok {
		t.interval, err = parseInterval(interval)
	} else {
		t.fields, err = parseFields(expression)
	}
	if err != nil {
		return t, &schemas.FieldError{Field: "cron", Reason: fmt.Sprintf("%.80q: %v", expression, err)}
	}
	return t, nil
}

// parseInterval refuses what the library would round.
func parseInterval(text string) (time.Duration, error) {
	parsed, err := schemas.ParseDuration(text)
	interval := time.Duration(parsed)
	if err != nil || interval < time.Second || interval > maxInterval || interval%time.Second != 0 {
		return 0, errors.New("the interval must be whole seconds, from 1s to 366d")
	}
	return interval, nil
}

func parseFields(expression string) (*cron.SpecSchedule, error) {
	if strings.Contains(expression, "=") { // the library panics on some of these
		return nil, errors.New("give the zone as timezone")
	}
	parsed, err := parser.Parse(expression)
	f, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf(`%.120q; write minute, hour, day, month and weekday, such as "30 6 * * MON-FRI"`, fmt.Sprint(err))
	}
	// A lone comma is an empty field, for which the library would try each second of five years.
	leapYear := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	if slices.Contains([]uint64{f.Second, f.Minute, f.Hour, f.Dom, f.Month, f.Dow}, 0) || f.Next(leapYear).IsZero() {
		return nil, errors.New("it is never due")
	}
	return f, nil
}

// Next returns the first due time after a moment, or zero if five years have none.
// An interval counts from since, which is no later than that moment.
func (t Times) Next(since, after time.Time) time.Time {
	if t.fields == nil {
		since = since.Truncate(time.Second)
		return since.Add(after.Sub(since).Truncate(t.interval) + t.interval).UTC()
	}
	// One that is due in every hour keeps its pace. Any other names times of day, which come once.
	byTheClock := t.fields.Hour&everyHour != everyHour
	for from := after.Truncate(time.Second).Add(time.Second); ; {
		start, end := t.bounds(from)
		offset := t.offset(from)
		if repeatsUntil := start.Add(t.offset(start.Add(-time.Second)) - offset); byTheClock && from.Before(repeatsUntil) {
			from = repeatsUntil
		}
		next := t.fields.Next(from.Add(-time.Second).In(time.FixedZone("", int(offset.Seconds()))))
		switch {
		case end.IsZero() || next.Before(end):
			return next.UTC()
		case byTheClock && next.Before(end.Add(t.offset(end)-offset)): // the clocks skip it
			return end.UTC()
		}
		from = end
	}
}

// bounds are those of a period in which the zone has the offset that it has at a moment.
func (t Times) bounds(at time.Time) (start, end time.Time) {
	start, end = at.In(t.zone).ZoneBounds()
	if !end.IsZero() && !end.After(at) { // past a zone's table, Go ends a leap year a day early
		end = end.Add(24 * time.Hour)
	}
	return start, end
}

func (t Times) offset(at time.Time) time.Duration {
	_, seconds := at.In(t.zone).Zone()
	return time.Duration(seconds) * time.Second
}
