package vm

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// A failure that the guest reports is a [*proto.Error], which wraps the system call's errno.
var (
	// ErrInterrupted says that the control connection broke during a call, which may have
	// taken effect. The VM lives, and is connected again.
	ErrInterrupted = errors.New("the connection to the VM broke during the call")
	// ErrBusy says that the VM has as many calls under way as it may.
	ErrBusy = fmt.Errorf("the VM has %d commands and transfers under way, which is the most", maxSlots)
	// ErrNoConnection says that a dial has waited in vain for another connection to end.
	ErrNoConnection = fmt.Errorf("the VM has %d connections to its ports open, which is the most", maxConnections)
)

// SetupError says that a VM or a command cannot start as it is described, however often that is tried.
type SetupError struct {
	Message string
	// Field names the part of the spec that is at fault, if that is known.
	Field string
	// ExitCode is 127 for a missing command, 126 for one that cannot be
	// executed, and otherwise 0.
	ExitCode int
}

func (e *SetupError) Error() string { return e.Message }

// LostError says that the VM is gone. One whose guest broke the protocol is
// destroyed, and counts as [driver.Crashed].
type LostError struct{ driver.Exit }

func (e *LostError) Error() string {
	text := "the VM was lost (" + string(e.Cause) + ")"
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// asSetupError turns a failure that the guest calls permanent into a SetupError.
func asSetupError(err error) error {
	reported, ok := errors.AsType[*proto.Error](err)
	if !ok || !reported.Permanent {
		return err
	}
	setup := &SetupError{Message: reported.Message}
	if reported.ExitCode == 126 || reported.ExitCode == 127 {
		setup.ExitCode = reported.ExitCode
	}
	return setup
}

// oneLine makes a guest's text fit for a log or a terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, proto.Truncate(text, 2<<10))
}
