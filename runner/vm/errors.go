package vm

import (
	"errors"
	"strings"
	"unicode"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// SetupError says that a task cannot start as it is written.
type SetupError struct {
	Message string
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
