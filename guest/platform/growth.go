package platform

import (
	"errors"
	"strconv"
	"time"
)

// Use is measured often while it changes, and seldom while it rests. What outruns
// that meets the grant, is made to wait, and so causes a measurement at once.
const (
	busyMeasuring = 50 * time.Millisecond
	idleMeasuring = time.Second
)

// awaitUse measures until the result is at least bytes, or the host has hung up.
func awaitUse(bytes int64, measure func() (int64, error), stirred, hungUp <-chan struct{}) error {
	for last, interval := int64(0), busyMeasuring; ; {
		used, err := measure()
		if err != nil || used >= bytes {
			return err
		}
		if interval = min(2*interval, idleMeasuring); used-last > (bytes-used)/64 {
			interval = busyMeasuring
		}
		last = used
		select {
		case <-hungUp:
			return nil
		case <-stirred:
		case <-time.After(interval):
		}
	}
}

// initMemory is what the init and its file cache may hold beside the commands' grant.
const initMemory = 80 << 20

// Limit implements [proto.Memory].
//
// The guest's RAM is sized for the ceiling, and the host allows only part of it to be
// touched. So the init's own file cache has to be held to the grant too.
func (g *taskGroup) Limit(grant int64, final bool) error {
	hard, soft, all := g.ceiling, strconv.FormatInt(grant, 10), strconv.FormatInt(grant+grant/32+initMemory, 10)
	if final { // a command that has to die should not crawl first
		hard, soft = grant, "max"
	}
	if grant == g.ceiling {
		all = "max"
	}
	g.hardLimit.Store(hard)
	return errors.Join(g.parent.set("memory.high", all), g.limit(hard), g.set("memory.high", soft))
}

// AwaitUse implements [proto.Memory]. The page cache does not count.
func (g *taskGroup) AwaitUse(bytes int64, hungUp <-chan struct{}) error {
	return awaitUse(bytes, func() (int64, error) {
		now, err := g.pressure()
		return now.pinned, err
	}, g.stirred, hungUp)
}
