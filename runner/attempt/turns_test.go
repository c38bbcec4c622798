package attempt

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsSpreadWorkOutAndNoneHoldsUpTheRest(t *testing.T) {
	for work, want := range map[time.Duration]time.Duration{10 * time.Millisecond: 50 * time.Millisecond, time.Hour: 4*maxTurn + time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			turns, began := make(Turns, 2), time.Now()
			var all sync.WaitGroup
			for range 10 {
				all.Go(func() {
					if end, err := turns.Take(t.Context()); err == nil {
						time.Sleep(work)
						end()
					}
				})
			}
			if all.Wait(); time.Since(began) != want || len(turns) > 0 {
				t.Errorf("ten times %s took %s, want %s; %d turns are still held", work, time.Since(began), want, len(turns))
			}
		})
	}
}
