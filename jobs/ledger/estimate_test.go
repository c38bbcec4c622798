package ledger

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheEstimateFollowsRedisAndNotItsDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s estimate
		for _, reply := range []struct {
			name        string
			skew, delay time.Duration
		}{
			{"the first", time.Hour, 0},
			{"one that waited for a replica", time.Hour, 2 * time.Second},
			{"one from a primary whose clock is behind", -time.Hour, 0},
		} {
			asked := time.Now()
			time.Sleep(reply.delay)
			s.forget()
			s.observe("ledger", asked.Add(reply.skew), asked)
			if got, want := s.guess(&Entry{}).Now, time.Now().Add(reply.skew); !got.Equal(want) {
				t.Errorf("after %s, a guess is dated %s, want %s", reply.name, got, want)
			}
		}
	})
}
