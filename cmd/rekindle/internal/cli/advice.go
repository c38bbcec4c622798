package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

// advise tells the user what the server advises for a task, and the command that does it.
func (s session) advise(status schemas.Status) {
	if status.Advice != nil {
		s.notify("%s", status.Advice)
	}
	if step := nextStep(status); step != "" {
		s.notify("next step: %s", step)
	}
}

// nextStep is the command that takes the action of a task's advice, or nothing.
func nextStep(status schemas.Status) string {
	switch a := cmp.Or(status.Advice, new(schemas.Advice)); a.Action {
	case schemas.ActionRetry:
		return join(" ", "rekindle retry", retryFlag(a), status.ID)
	case schemas.ActionOpen:
		return "rekindle status " + a.Task
	case schemas.ActionSignal:
		return fmt.Sprintf("rekindle signal %s %s JSON", status.ID, a.Signal)
	case schemas.ActionSecret:
		return "rekindle secret set " + cmp.Or(a.Secret, "NAME")
	case schemas.ActionRunners:
		return "rekindle runners"
	default:
		return ""
	}
}

// retryFlag changes the first field that the advice names: to what it suggests, or else to a placeholder.
func retryFlag(a *schemas.Advice) string {
	if len(a.Fields) == 0 {
		return ""
	}
	value := map[string]string{
		"image": "IMAGE", "command": "TEXT", "memory": "SIZE",
		"queue":         cmp.Or(a.Suggested.Queue, "NAME"),
		"max_memory":    strings.ReplaceAll(a.Suggested.MaxMemory.String(), " ", ""),
		"timeout":       a.Suggested.Timeout.String(),
		"stall_timeout": a.Suggested.StallTimeout.String(),
	}[a.Fields[0]]
	if value == "" {
		return ""
	}
	return "--" + strings.ReplaceAll(a.Fields[0], "_", "-") + " " + value
}

// stateOf tells a task that is being cancelled from one that runs on.
func stateOf(status schemas.Status) string {
	if status.Cancelling {
		return string(schemas.EventCancelling)
	}
	return string(status.State)
}
