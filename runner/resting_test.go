package runner

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	boxGrant = 128 * mib
	// A guest under QEMU holds about this much when it is idle, and that when it is full.
	idleFootprint, fullFootprint = 60 * mib, 200 * mib
)

// crowd is a runner's accounts, with sandboxes that together take 2 GiB a second.
type crowd struct {
	*residents
	t     *testing.T
	boxes []*box

	mu         sync.Mutex
	held, peak int64
}

type box struct {
	crowd *crowd
	room  *reservation
	// The crowd's lock guards these.
	footprint, goal       int64
	paused, closed, inUse bool
	// sleepless has it open again after each eviction.
	sleepless bool
}

func newCrowd(t *testing.T, host int64) *crowd {
	c := &crowd{t: t, residents: newResidents(newCapacity(Config{HostMemory: schemas.Size(usableMemory(host)), MaxVMs: 10_000}))}
	go c.watch(t.Context())
	go func() {
		for random := rand.New(rand.NewPCG(1, 1)); t.Context().Err() == nil; sleep(t.Context(), 50*time.Millisecond) {
			c.locked(func() {
				steps := 10
				for _, i := range random.Perm(len(c.boxes)) {
					if b := c.boxes[i]; b.footprint < b.goal && !b.paused && steps > 0 {
						b.hold(b.footprint + 10*mib)
						steps--
					}
				}
			})
		}
	}()
	return c
}

func (c *crowd) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// fill creates sandboxes until one is refused, though the others have had time to rest.
func (c *crowd) fill() {
	for refused := 0; refused < 2; refused++ {
		if c.create(false) != nil {
			refused = -1
		} else {
			time.Sleep(restAfter + 2*measureEvery)
		}
	}
}

func (c *crowd) create(hasSlept bool) *box {
	room := c.capacity.reserveSandbox(boxGrant, boxGrant, hasSlept)
	if room == nil {
		return nil
	}
	if err := room.AwaitRoom(c.t.Context()); err != nil {
		c.t.Fatal(err)
	}
	b := &box{crowd: c, room: room}
	c.locked(func() {
		c.boxes = append(c.boxes, b)
		b.hold(idleFootprint)
	})
	c.add(b, room)
	return b
}

func (c *crowd) each(visit func(*box)) {
	c.locked(func() {
		for _, b := range c.boxes {
			visit(b)
		}
	})
}

func (c *crowd) count(which func(*box) bool) (n int) {
	c.each(func(b *box) {
		if which(b) {
			n++
		}
	})
	return n
}

func (b *box) hold(footprint int64) {
	c := b.crowd
	c.held, b.footprint = c.held+footprint-b.footprint, footprint
	c.peak = max(c.peak, c.held)
}

func (b *box) Footprint() (bytes int64) {
	b.crowd.locked(func() { bytes = b.footprint })
	return bytes
}

func (b *box) Pause() (resume func()) {
	b.crowd.locked(func() { b.paused = true })
	return func() { b.crowd.locked(func() { b.paused = false }) }
}

func (b *box) Open() (open bool) {
	b.crowd.locked(func() { open = !b.closed })
	return open
}

func (b *box) Evict() (evicted bool) {
	b.crowd.locked(func() {
		evicted = !b.closed && !b.inUse
		b.closed = b.closed || evicted
	})
	if evicted {
		time.AfterFunc(time.Second/4, func() {
			if b.sleepless {
				b.crowd.locked(func() { b.closed = false })
				return
			}
			b.crowd.locked(func() {
				b.goal = 0
				b.hold(0)
			})
			b.room.Release()
		})
	}
	return evicted
}

func TestWhenEveryIdleSandboxFillsItsMemoryTheHostHoldsOut(t *testing.T) {
	const host = 24 << 30
	for name, called := range map[string]bool{"in a call": true, "by itself": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, host)
				if c.fill(); len(c.boxes) < 270 {
					t.Fatalf("the host took %d idle sandboxes", len(c.boxes))
				}
				for _, b := range c.boxes {
					c.locked(func() { b.inUse = called })
					go func() {
						if !called || b.room.AwaitRoom(t.Context()) == nil {
							c.locked(func() { b.goal, b.inUse = fullFootprint, false })
						}
					}()
				}
				time.Sleep(time.Minute)

				if n := c.count(func(b *box) bool { return !b.closed && b.footprint < fullFootprint }); n > 0 {
					t.Errorf("%d sandboxes still wait", n)
				}
				if awake := c.count(func(b *box) bool { return !b.closed }); awake < 50 {
					t.Errorf("only %d sandboxes are left awake", awake)
				}
				c.locked(func() {
					if c.peak > usableMemory(host) {
						t.Errorf("the VMs held %s", schemas.Size(c.peak))
					}
				})
			})
		})
	}
}

func TestASandboxThatHasSleptTakesThePlaceOfTheLongestIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 4<<30)
		c.fill()
		recent, busy := c.boxes[0], c.boxes[1]
		c.locked(func() { busy.inUse = true })
		if err := recent.room.AwaitRoom(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Second)
		for range 12 {
			if c.create(true) == nil {
				t.Fatal("a sandbox could not wake")
			}
			time.Sleep(2 * time.Second)
		}
		if asleep := c.count(func(b *box) bool { return b.closed }); asleep == 0 || !recent.Open() || !busy.Open() {
			t.Errorf("%d sandboxes sleep; the one just called is open: %t; the one in use: %t", asleep, recent.Open(), busy.Open())
		}
	})
}

func TestTasksLeaveRoomForARestingSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 4<<30)
		b := c.create(false)
		c.locked(func() { b.inUse = true })
		over, cancel := context.WithCancel(t.Context())
		cancel()
		for range 20 {
			if task := c.capacity.reserve(64*mib, 2<<30); task != nil {
				time.Sleep(2 * time.Second)
				task.Grow(t.Context(), 2<<30, over.Done())
				task.Stay()
			}
		}
		if len(c.capacity.resting) != 1 {
			t.Error("the sandbox does not rest")
		}
		if err := b.room.AwaitRoom(over); err != nil {
			t.Errorf("a call has to wait for the tasks: %v", err)
		}
	})
}

func TestSandboxesThatOutgrowTheHeadroomAtOnceAllGoOn(t *testing.T) {
	const host = 4 << 30
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, host)
		c.fill()
		time.Sleep(measureEvery / 4) // so that one measurement sees all of it
		c.each(func(b *box) {
			b.hold(b.footprint + 3*slack)
			b.goal, b.inUse = fullFootprint, true
		})
		time.Sleep(time.Second)
		// One goes on, or none could ever sleep.
		if n := c.count(func(b *box) bool { return !b.paused }); n != 1 {
			t.Errorf("%d sandboxes run, though there is room for none", n)
		}
		for range 60 { // in which calls keep coming, and none can be put to sleep
			calls, giveUp := context.WithTimeout(t.Context(), 3*time.Second)
			c.each(func(b *box) { go b.room.AwaitRoom(calls) }) //nolint:errcheck // Most are given up.
			time.Sleep(5 * time.Second)
			giveUp()
		}
		c.each(func(b *box) { b.inUse = false })
		time.Sleep(2 * time.Minute)
		if n := c.count(func(b *box) bool { return !b.closed && b.footprint < fullFootprint }); n > 0 {
			t.Errorf("%d sandboxes still wait", n)
		}
		c.locked(func() {
			if c.peak > host {
				t.Errorf("the VMs held %s", schemas.Size(c.peak))
			}
		})
	})
}

func TestUrgentGrowthWaitsForIdleSandboxesToSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 4<<30)
		task := c.capacity.reserve(2<<30, 4<<30)
		c.fill()
		urgent := make(chan struct{})
		close(urgent)
		for grant := int64(2 << 30); grant < 11<<28; {
			next := task.Grow(t.Context(), 3<<30, urgent)
			if next == grant {
				t.Fatalf("the grant stays at %s", schemas.Size(grant))
			}
			grant = next
		}
	})
}

func TestAWakeIsRefusedWhileNoSandboxCanSleep(t *testing.T) {
	for name, keepAwake := range map[string]func(*box){
		"in use":  func(b *box) { b.inUse = true },
		"unsaved": func(b *box) { b.sleepless = true },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, 4<<30)
				c.fill()
				c.each(func(b *box) { b.inUse = b != c.boxes[0] })
				c.each(keepAwake)
				ctx, cancel := context.WithTimeout(t.Context(), evictionWait+2*wakeWait)
				defer cancel()
				began := time.Now()
				err := c.capacity.reserveSandbox(1<<30, 1<<30, true).AwaitRoom(ctx)
				if waited := time.Since(began); !errors.Is(err, attempt.ErrNoRoom) || waited < wakeWait {
					t.Errorf("after %s: %v", waited, err)
				}
			})
		})
	}
}
