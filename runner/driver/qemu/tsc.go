package qemu

import (
	"math"
	"sync"
	"time"
)

// tscKHz measures how fast the counter runs that an emulated guest takes for
// its own time-stamp counter.
var tscKHz = sync.OnceValue(func() int64 {
	startTicks, start := sampleTSC()
	time.Sleep(20 * time.Millisecond)
	endTicks, end := sampleTSC()
	return int64(math.Round(float64(endTicks-startTicks) / end.Sub(start).Seconds() / 1000))
})

// sampleTSC reads the counter and the clock at one instant. It keeps the
// tightest of many tries, since any one may be interrupted.
func sampleTSC() (ticks uint64, at time.Time) {
	tightest := uint64(math.MaxUint64)
	for range 100 {
		before, now, after := readTSC(), time.Now(), readTSC()
		if gap := after - before; gap < tightest {
			tightest, ticks, at = gap, before+gap/2, now
		}
	}
	return ticks, at
}
