package sandbox

import (
	"errors"
	"time"
)

// These are what a runner needs to count a sandbox by the memory that it holds.

// minEvictIdle is how long a sandbox must have had no call, before it gives way to another.
const minEvictIdle = time.Second

var errEvicted = errors.New("it was idle, and its runner needed the memory")

// Footprint is the host's memory that the VM holds, or 0 until that has booted.
func (s *Sandbox) Footprint() int64 {
	if !s.booted.Load() {
		return 0
	}
	return s.VM.Footprint()
}

// Pause stops a VM that has booted, and the timeouts of whatever waits for it.
func (s *Sandbox) Pause() (resume func()) {
	s.Log.Info("pausing the VM until its runner has room")
	_ = s.VM.Pause() // these fail only for one that is gone
	restartClock := s.Lease.StopClock()
	return func() {
		restartClock()
		_ = s.VM.Resume()
	}
}

// Evict begins to put the sandbox to sleep, unless it is in use or has just failed to. It reports whether it did.
func (s *Sandbox) Evict() bool {
	if s.refusesToSleep() || !s.Open() || s.idle.closeIfIdle(minEvictIdle) > 0 {
		return false
	}
	select {
	case s.evicted <- struct{}{}:
	default:
	}
	return true
}

// Open reports whether the sandbox takes calls.
func (s *Sandbox) Open() bool { return s.idle.current() != nil }
