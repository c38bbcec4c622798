package driver

import "github.com/rekindle-vm/rekindle/checkpoint/snapshot"

// CaptureOptions are those of [Machine.Capture].
type CaptureOptions struct {
	// Standalone asks for a capture that builds on no earlier one, nor on the snapshot
	// that the machine was restored from.
	Standalone bool
	// Last says that the machine will not run on, so the length of its pause does not matter.
	Last bool
	// Template says that it is captured to be cloned. It has run no task, and will not run on.
	Template bool
	// Ready is called once all that can be done beforehand is, just before the machine
	// stops. Its error ends the capture.
	Ready func() error
}

// Capture is a machine at one moment. It can be read while the machine runs on, until
// the next is made or the machine is destroyed.
type Capture struct {
	// Devices is the state of its processors and devices.
	Devices []byte
	// Changes are the pages that differ from the last capture that was stored. If Standalone
	// is set, even unasked, they are those that differ from Template, or from zeros.
	Changes    snapshot.Pages
	Standalone bool
	// Template is nil unless the capture is a clone's, and stands alone.
	Template *Template
	// Stored says that later captures may build on this one.
	Stored func() error
}

// Template is the memory that a machine was cloned with.
type Template struct {
	// ID is the same for the same pages, on this host.
	ID    string
	Pages snapshot.Pages
	// Reread is Pages for when the machine is gone. If the host no longer has them by then, it yields the fallback.
	Reread func(fallback snapshot.Pages) snapshot.Pages
}

// Saved is a [Capture] with all that it built on.
type Saved struct {
	Devices []byte
	// Base, if set, lies under Pages. Those are then nil or few: see [MaxOverBase].
	Base  *Base
	Pages snapshot.Pages
}

// MaxOverBase bounds the pages over a Base. Each takes memory, even one that the guest has freed.
const MaxOverBase = 32 * mib / snapshot.PageSize

// Base is a snapshot that several machines on a host go on from. They share the memory that they do not change.
type Base struct {
	// Memory and Disk are the paths of sparse files, which last as long as the machines.
	Memory, Disk string
}
