package budget_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/schemas"
)

// claim is a reservation, granted or waiting, which lasts until end is called.
type claim struct {
	granted atomic.Bool
	end     func()
}

func reserve(t *testing.T, b *budget.Budget, client string, size schemas.Size) *claim {
	ctx, cancel := context.WithCancel(t.Context())
	c := &claim{end: func() { cancel(); synctest.Wait() }}
	go func() {
		if release, err := b.Reserve(ctx, client, size); err == nil {
			c.granted.Store(true)
			<-ctx.Done()
			release()
		}
	}()
	synctest.Wait()
	return c
}

func (c *claim) want(t *testing.T, granted bool) *claim {
	t.Helper()
	if c.granted.Load() != granted {
		t.Fatalf("granted is %v", !granted)
	}
	return c
}

const mib = schemas.MiB

func TestLargeRequestsLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100*mib, 80*mib)
		first := reserve(t, b, "alice", 40*mib).want(t, true)
		second := reserve(t, b, "alice", 40*mib).want(t, false)
		reserve(t, b, "alice", 4*mib).want(t, true)
		bobs := reserve(t, b, "bob", 40*mib).want(t, true)
		carols := reserve(t, b, "carol", 40*mib).want(t, false)
		reserve(t, b, "dave", 4*mib).want(t, true)

		carols.end()
		first.end()
		second.want(t, true)
		bobs.end()
		reserve(t, b, "erin", 40*mib).want(t, true)
	})
}

func TestAStreamOfRequestsCannotStarveAnotherClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100*mib, 80*mib)
		first, second := reserve(t, b, "alice", 30*mib), reserve(t, b, "alice", 35*mib)
		bobs := reserve(t, b, "bob", 60*mib).want(t, false)
		third := reserve(t, b, "alice", 10*mib).want(t, false)
		reserve(t, b, "alice", mib/4).want(t, true)
		first.end()
		third.want(t, false)
		second.end()
		bobs.want(t, true)
		third.want(t, true)
	})
}

func TestSmallRequestsNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reserve(t, budget.New(0, 0), "alice", budget.Small).want(t, true)
	})
}
