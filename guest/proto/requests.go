package proto

import (
	"time"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
)

// Limits on a program's requests.
const (
	// MaxWaits is how many may wait at once.
	MaxWaits = 64
	// MaxTransfers is how many others are listed at once.
	MaxTransfers = 4
	// MaxPiece bounds the bytes of one [Answer].
	MaxPiece = 256 << 10
	// MaxWaitTime bounds a sleep or a timeout.
	MaxWaitTime = 3650 * 24 * time.Hour
)

// SavedRecord is the PAX record that begins a tar of another task's files. Its value
// is "file" if the only entry is one, and "folder" if the entries are what is in one.
const SavedRecord = layout.SavedRecord

// Verb says what a [Request] asks for.
type Verb string

// The verbs, which are also the helper's commands and the socket's routes.
const (
	Spawn   Verb = "spawn"
	Wait    Verb = "wait"
	Fetch   Verb = "fetch"
	Receive Verb = "receive"
	Sleep   Verb = "sleep"
)

// Waits reports whether the answer may take any time.
func (v Verb) Waits() bool { return v == Wait || v == Receive || v == Sleep }

// RequestID names a request within its guest.
type RequestID uint64

// Request is something that a task's program asks of its runner. Serving it again does no harm.
type Request struct {
	Verb Verb
	// Name is a child's key, a signal's name, or the id of the child to fetch from.
	Name string
	// Data is a task file, the ids to wait for with spaces between them, or the path to fetch.
	Data []byte
	// Timeout, if set, is how much longer it may wait.
	Timeout *time.Duration
	// Taken is how many signals of that name the program has had.
	Taken int
	// Answered is how many bytes of the answer the guest has.
	Answered int64
}

// Requests lists those that are pending.
type Requests struct {
	// Version changes with IDs, and is never zero.
	Version uint64
	IDs     []RequestID
	// Taken counts the signals that the program has had, by name.
	Taken map[string]int
}

// Answer comes before one piece of what a request gets. The guest drops a piece that it has.
type Answer struct {
	ID     RequestID
	Offset int64
	Last   bool
	// Error, if set, ends the request instead. So does TimedOut.
	Error    string
	TimedOut bool
}

// Activity shows whether the commands do anything but wait.
type Activity struct {
	// Version is that of the [Requests]. Callers counts those on the task's socket, listed or not.
	Version uint64
	Callers int
	// CPU is all the processor time that the commands have had, and LastPID the newest process or thread.
	CPU     time.Duration
	LastPID int
	// Busy says that a thread runs, or will go on by itself.
	Busy bool
}
