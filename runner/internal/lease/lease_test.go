package lease

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestALapseStopsTheVMAndItsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New()
		g.Extend(time.Now().Add(10 * time.Second))
		var calls []bool
		g.OnLapse(func(lapsed bool) { calls = append(calls, lapsed) })
		due := g.After(t.Context(), 15*time.Second)

		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := g.Await(ctx); err == nil || g.Held() != 10*time.Second {
			t.Errorf("in a lapse, Await gives %v and Held %s", err, g.Held())
		}
		g.Extend(time.Now().Add(-time.Second)) // a reply that came too late
		g.Extend(time.Now().Add(time.Hour))
		renewed := time.Now()
		if <-due; time.Since(renewed) != 5*time.Second {
			t.Errorf("the timer had %s left, want 5s", time.Since(renewed))
		}
		if err := g.Await(t.Context()); err != nil || !slices.Equal(calls, []bool{true, false}) {
			t.Errorf("after renewal, Await gives %v and the calls are %v", err, calls)
		}
	})
}

func TestAVMThatBootsInALapseIsPausedAtOnce(t *testing.T) {
	var paused bool
	New().OnLapse(func(lapsed bool) { paused = lapsed })
	if !paused {
		t.Error("not paused")
	}
}

func TestAStopOfTheClockPostponesTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := New(), time.Now()
		g.Extend(began.Add(time.Hour))
		due := g.After(t.Context(), 10*time.Second)
		time.Sleep(4 * time.Second)
		time.AfterFunc(time.Minute, g.StopClock())
		<-due
		if took := time.Since(began); took != 70*time.Second || g.Held() != 10*time.Second {
			t.Errorf("it was due after %s, and the clock says %s", took, g.Held())
		}
	})
}
