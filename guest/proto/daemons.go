package proto

import (
	"syscall"
	"time"
)

// Daemon is a process that has outlived whatever started it, and so is the init's child.
type Daemon struct {
	PID       int
	Args      [][]byte
	StartedAt time.Time
}

// DaemonSignal is a signal for one. SIGKILL goes to its descendants too.
type DaemonSignal struct {
	PID    int
	Signal syscall.Signal
}

// The limits of a listing.
const (
	MaxDaemons = 256
	// MaxDaemonArgs bounds the bytes of one's arguments. Those beyond it are left out
	// whole, since the host could not mask a part of a secret.
	MaxDaemonArgs = 4 << 10
)
