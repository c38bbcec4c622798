package proto

import (
	"encoding/json"
	"fmt"
	"syscall"
	"time"
)

// Config turns a blank guest, or one that was prepared with its Setup, into one task's machine.
type Config struct {
	Setup
	Refresh
	Input []byte
	// State is what the program passed to its last checkpoint, or nil if there was none.
	State []byte
	// ServesRequests says that the host will answer [Requests]. Taken is theirs, as of that checkpoint.
	ServesRequests bool
	Taken          map[string]int
}

// Setup is the part of a Config that many tasks have in common.
type Setup struct {
	// Memory is the most bytes that all commands together may ever use, and Grant how many they may at first.
	Memory, Grant int64
	// Persist lists the folders that scans cover. Empty means all.
	Persist []string
	// User owns Workdir, if it has to be made, and the files written later.
	User    string
	Workdir string
	// Volumes are more folders to make for User, if they are missing.
	Volumes []string
	// Restore says that the files of a checkpoint follow the Config. They go in before the root is mounted.
	Restore bool
}

// Prepared returns the part that a [Preparation] uses. One that stops before the root serves any user and folders.
func (s Setup) Prepared() Setup {
	if s.Restore {
		s.User, s.Workdir, s.Volumes = "", "", nil
	}
	return s
}

// Preparation has a guest mount its disks and do all else that needs no task, so that it can be a template.
type Preparation struct {
	Setup
	Time time.Time
}

// Refresh holds what a guest cannot know once it has been saved, and what sets its copies apart.
type Refresh struct {
	Time     time.Time
	Entropy  []byte
	Hostname string
}

// File asks the guest to write a file, or to unpack a folder.
type File struct {
	Path string
	// Blob says that the content may be an archived folder.
	Blob bool
	// SkipPersisted leaves alone whatever a checkpoint covers.
	SkipPersisted bool
	// Withheld says that no content follows, since the host expects a checkpoint to cover all of Path.
	// Only the guest can tell, since Path may lead through a link. It answers End if so, and otherwise
	// Ready. After a Ready it writes nothing more, and the host goes on from that file in another call.
	Withheld bool `json:",omitempty"`
	// Bundle, if set, says what the file is made of.
	Bundle *Bundle `json:",omitempty"`
}

// Bundle is a file of certificates: an authority's, and all that the guest would have trusted without it.
type Bundle struct {
	// If the guest has any of System, Authority and the first of those take the place of the content that was sent.
	Authority []byte
	System    []string
	// Own are added to the end, if the guest has them.
	Own []string
}

// Command asks the guest to start a process.
type Command struct {
	ID      ProcessID
	Args    Strings
	Env     Strings
	User    string
	Workdir string
	// OOMGroup makes a kill for memory take all of the command's processes.
	OOMGroup bool
	// WatchMemory asks for a Memory frame whenever a sample differs from the last.
	WatchMemory bool
	// Stdin says that the host will send input. A Terminal always takes some.
	Stdin    bool
	Terminal *TerminalSize
	// Linger lets the processes that the main one leaves behind live on.
	Linger bool
	// StopSignal, if set, reaches the main process alone even with Linger.
	StopSignal syscall.Signal
	// ReportPID asks for a Started frame, before any other.
	ReportPID bool
	// Time, if set, moves the guest's clock on before the command starts.
	Time time.Time `json:",omitzero"`
}

// ProcessID names a command within its guest. The host chooses it, so that it can repeat
// a Run whose answer was lost.
type ProcessID uint64

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct{ Rows, Cols uint16 }

// Port is a TCP port of the guest.
type Port uint16

// Progress is how far a task has come.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Message string `json:"message"`
}

// Load is what the commands use at one moment. Sizes are in bytes.
type Load struct {
	// CPU is all the processor time that they have had.
	CPU time.Duration
	// Memory cannot be reclaimed, and Cache can.
	Memory, Cache      int64
	DiskUsed, DiskSize int64
}

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of the fatal signal.
	Code       int
	OOM        bool
	PeakMemory int64
}

// Error is a failure that the other side reported.
type Error struct {
	Message string
	// Permanent says that the task is at fault, so that trying again is futile.
	Permanent bool
	// ExitCode is what a shell would give for a command that cannot start.
	ExitCode int
	// Errno is the system call's error, if one failed.
	Errno syscall.Errno
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the Errno, if there is one.
func (e *Error) Unwrap() error {
	if e.Errno == 0 {
		return nil
	}
	return e.Errno
}

// Permanentf returns an Error that trying again will not cure.
func Permanentf(format string, args ...any) *Error {
	return &Error{Message: fmt.Sprintf(format, args...), Permanent: true}
}

// ErrNoRoom is the answer to a Config whose files fill the disk.
var ErrNoRoom = Permanentf("the checkpoint's files do not fit the disk: raise `disk`")

// Strings survive JSON byte for byte, as a secret that is not UTF-8 must.
type Strings []string

// MarshalJSON implements [json.Marshaler].
func (s Strings) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(s))
	for i, text := range s {
		raw[i] = []byte(text)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Strings) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*s = make(Strings, len(raw))
	for i, text := range raw {
		(*s)[i] = string(text)
	}
	return nil
}

// WarmCodecs builds the JSON codecs that a guest's start needs. Done before a
// template is saved, that spares every clone the work.
func WarmCodecs() {
	for _, message := range []any{new(Config), new(Command), new(Grant), new(Exit), new(Watch)} {
		if data, err := json.Marshal(message); err == nil {
			_ = json.Unmarshal(data, message) // only its side effect counts
		}
	}
}
