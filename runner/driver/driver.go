package driver

import (
	"context"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Driver boots machines.
type Driver interface {
	// Name is what attempts record as their driver.
	Name() string
	// Start boots a machine and returns once its guest has greeted a control connection.
	// The context bounds the start alone. A failed start leaves nothing behind.
	Start(ctx context.Context, spec Spec) (Machine, error)
	// SnapshotKind is the same on all hosts that can restore each other's machines. Its
	// error says why this driver has no snapshots.
	SnapshotKind() (string, error)
	// Restore is Start for a machine that goes on from a [Capture]. The spec is the captured
	// machine's, with a root disk of the same bytes. Only its Grant may differ.
	Restore(ctx context.Context, spec Spec, from Saved) (Machine, error)
}

// Spec is the hardware of one machine. A task's data travels on the control
// connection alone, so that machines can be cloned from a template.
type Spec struct {
	// RootDisk is the path of an ext4 image, attached read-only.
	RootDisk string
	// Disk is the size in bytes of the empty writable disk.
	Disk  int64
	VCPUs int
	// Memory is the most bytes that the guest's commands may ever use. The driver adds
	// what the guest's kernel and init need.
	Memory int64
	// Grant is how much of that the host lets them use at first. Zero is all.
	Grant int64
	// Setup, if set, is what the guest is going to be configured with. Start may then return one that is prepared.
	Setup *proto.Setup
	// Early, if set, has the first calls. A driver may send them while the guest starts, by reading its greeting with that.
	Early *proto.Early
}

// Machine is a running guest. Its methods are safe for concurrent use.
type Machine interface {
	// Control is the connection to the guest's init that Start made.
	Control() proto.Conn
	// Reconnect ends the last control connection and returns a new one, for the caller to
	// close. It waits while the machine is paused, and fails once that has ended. One
	// goroutine at a time may call it.
	Reconnect() (proto.Conn, error)
	// Link is the far end of the guest's only network interface.
	Link() Link
	// Pause stops the guest from running until Resume.
	Pause() error
	Resume() error
	// Grant raises how much of its Memory the guest may use. Past that, it ends as HostOOM.
	Grant(memory int64) error
	// Footprint is how much of the host's memory the monitor holds that cannot be reclaimed, or 0 once it has ended.
	Footprint() int64
	// Capture stops the machine, and returns it as it is then. It stays stopped until Continue,
	// unless Capture fails, and its control connection may be broken. The context bounds what
	// comes before the stop. One goroutine at a time may call these two.
	Capture(ctx context.Context, opts CaptureOptions) (*Capture, error)
	Continue() error
	// Wait blocks until the machine has ended, and says why it did.
	Wait() Exit
	// Destroy ends the machine, paused or not, and returns once all that it
	// held on the host is gone. It can be repeated.
	Destroy() error
}

// Link carries Ethernet frames. Both methods fail once the machine is destroyed.
type Link interface {
	// ReadFrame blocks for the guest's next frame. The buffer must hold MaxFrame
	// bytes: with offloads a frame may exceed the MTU and lack its checksums.
	ReadFrame(buf []byte) (int, error)
	WriteFrame(frame []byte) error
}

// GuestMAC is the address of every guest's network interface.
const GuestMAC = "02:00:00:00:00:02"

// MaxFrame is the size of the largest frame on a Link.
const MaxFrame = 1<<16 + 14

// Cause is why a machine ended.
type Cause string

// The causes.
const (
	Destroyed Cause = "destroyed" // by Destroy
	Halted    Cause = "halted"    // the guest rebooted, powered off or panicked
	HostOOM   Cause = "host OOM"  // the host killed the monitor for memory
	Crashed   Cause = "crashed"   // the monitor failed, or something else killed it
)

// Exit describes the end of a machine.
type Exit struct {
	Cause Cause
	// Detail is one line for people, such as the signal that ended the monitor.
	Detail string
	// Console is the end of what the guest's kernel and the monitor printed.
	Console string
}

// BootError is the error of a Start whose monitor ran but whose guest did not come up.
type BootError struct {
	Err  error
	Exit Exit
}

func (e *BootError) Error() string { return "boot the machine: " + e.Err.Error() }

func (e *BootError) Unwrap() error { return e.Err }
