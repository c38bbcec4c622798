package queue

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

type extended struct {
	jetstream.Msg
	at []time.Time
}

func (m *extended) InProgress() error {
	m.at = append(m.at, time.Now())
	return nil
}

func TestDeliveriesAreExtendedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 10 * time.Second
		var early, late extended
		joined, always := time.Now(), func() bool { return true }
		stopEarly := keepExtending(&early, joined, interval, always)
		time.Sleep(7 * time.Second)
		stopLate := keepExtending(&late, joined, interval, always)
		time.Sleep(2 * interval)
		stopEarly()
		stopLate()
		want := []time.Time{joined.Add(interval), joined.Add(2 * interval)}
		if !slices.EqualFunc(early.at, want, time.Time.Equal) || !slices.EqualFunc(late.at, want, time.Time.Equal) {
			t.Errorf("they were extended at %v and at %v", early.at, late.at)
		}
	})
}
