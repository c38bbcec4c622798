// Package retry decides what follows an attempt, from the task's history alone.
package retry

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// LostBudget is how many attempts in a row may be lost, or fail to start
	// for a temporary reason, and still be followed by another.
	LostBudget = 5
	// maxAttempts is the ceiling on a task's attempts, drains and rate limits aside.
	maxAttempts = 100
	// A task that a registry rate-limits retries less and less often, down to once in
	// maxRateLimitDelay. It gives up after maxRateLimited, so that its history stays bounded.
	maxRateLimitDelay = 15 * time.Minute
	maxRateLimited    = 7 * 24 * time.Hour
)

// Attempt is an attempt with the facts that only the retry rules need.
type Attempt struct {
	schemas.Attempt
	// Ran is how long the command ran, which is what a timeout counts.
	Ran time.Duration `json:"ran,omitempty"`
	// Advanced is set once it has committed a changed checkpoint.
	Advanced bool `json:"advanced,omitempty"`
	// Permanent marks a set-up failure that another try cannot fix.
	Permanent bool `json:"permanent,omitempty"`
	// RetryAfter marks a set-up failure that is a rate limit, and says how long it lasts.
	RetryAfter time.Duration `json:"retry_after,omitempty"`
	// OutputEnd is how many bytes the task had written when the attempt ended, or 0 if that is unknown.
	OutputEnd int64 `json:"output_end,omitempty"`
}

// History is all that a decision depends on.
type History struct {
	// Spec has its defaults filled in.
	Spec schemas.Task
	// Attempts are the ended attempts since the task was submitted or last
	// retried by a user. There is at least one.
	Attempts []Attempt
	// Checkpoint is the seq of the task's last checkpoint, or 0.
	Checkpoint int64
	// Cancelled is set when a user has asked for the task to stop.
	Cancelled bool
	// LargestRunner caps the growth of memory. Zero means unknown.
	LargestRunner int64
}

// Decision is what follows the last attempt.
type Decision struct {
	// State is retrying or final.
	State   schemas.State
	Message string
	// Memory and Delay apply to the next attempt.
	Memory int64
	Delay  time.Duration
}

// Decide applies the retry rules.
func Decide(h History) Decision {
	last := h.Attempts[len(h.Attempts)-1]
	end := func(state schemas.State, message string) Decision {
		return Decision{State: state, Message: message, Memory: last.MemoryBytes}
	}
	switch {
	case last.Outcome == schemas.OutcomeSucceeded:
		return end(schemas.StateSucceeded, "")
	case h.Cancelled || last.Outcome == schemas.OutcomeCancelled:
		return end(schemas.StateCancelled, "cancelled")
	case !retryable(h.Spec, last):
		return end(schemas.StateFailed, last.Message)
	}

	memory := h.nextMemory(last)
	spent := h.tally(memory)
	if reason := spent.exhausted(h.Spec); reason != "" {
		return end(schemas.StateFailed, last.Message+"; "+reason)
	}
	next := Decision{State: schemas.StateRetrying, Message: last.Message, Memory: memory}
	if last.Outcome != schemas.OutcomeSetup { // which has lost no work
		next.Message += "; " + h.nextStart(memory, last)
	}
	switch {
	case last.Outcome == schemas.OutcomeExit:
		next.Delay = delay(spent.failures)
	case last.RetryAfter > 0:
		next.Delay = max(last.RetryAfter, min(spent.limited/4, maxRateLimitDelay))
	case last.Outcome == schemas.OutcomeSetup:
		next.Delay = delay(spent.losses)
	}
	return next
}

// nextStart says what the next attempt begins with.
func (h History) nextStart(memory int64, last Attempt) string {
	grown := ""
	if memory > last.MemoryBytes {
		grown = fmt.Sprintf(" with %s", schemas.Size(memory))
	}
	if h.Checkpoint == 0 {
		return fmt.Sprintf("starting over%s, since there is no checkpoint", grown)
	}
	return fmt.Sprintf("resuming%s from checkpoint %d", grown, h.Checkpoint)
}

// TimeLeft is how long the next attempt's command may run.
func TimeLeft(spec schemas.Task, attempts []Attempt) time.Duration {
	left := time.Duration(spec.Timeout)
	for _, a := range attempts {
		left -= a.Ran
	}
	return left
}

func retryable(spec schemas.Task, a Attempt) bool {
	switch a.Outcome {
	case schemas.OutcomeExit:
		return a.ExitCode != nil && spec.RetryOnExit.Match(*a.ExitCode)
	case schemas.OutcomeSetup:
		return !a.Permanent
	default:
		return a.Outcome != schemas.OutcomeTimeout
	}
}

func (h History) nextMemory(last Attempt) int64 {
	if last.Outcome != schemas.OutcomeOOM {
		return last.MemoryBytes
	}
	grown := min(2*last.MemoryBytes, int64(h.Spec.MaxMemory))
	if h.LargestRunner > 0 {
		grown = min(grown, h.LargestRunner)
	}
	return max(grown, last.MemoryBytes)
}

// budgets is what a task's attempts have used up.
type budgets struct {
	failures, losses, attempts int
	timeLeft                   time.Duration
	// limited is how long the attempts have met nothing but a rate limit.
	limited time.Duration
}

func (h History) tally(nextMemory int64) budgets {
	b := budgets{timeLeft: TimeLeft(h.Spec, h.Attempts)}
	for i, a := range h.Attempts {
		if a.Advanced {
			b.failures, b.losses = 0, 0
		}
		if a.RetryAfter == 0 {
			b.limited = 0
		} else if i > 0 && h.Attempts[i-1].RetryAfter > 0 {
			b.limited += a.EndedAt.Sub(h.Attempts[i-1].EndedAt)
		}
		following := nextMemory
		if i+1 < len(h.Attempts) {
			following = h.Attempts[i+1].MemoryBytes
		}
		switch {
		case a.Outcome == schemas.OutcomeDrained, a.RetryAfter > 0:
			continue
		case a.Outcome == schemas.OutcomeLost, a.Outcome == schemas.OutcomeSetup:
			b.losses++
		case following <= a.MemoryBytes: // an OOM kill does not count if the next attempt gets more memory
			b.failures++
		}
		b.attempts++
	}
	return b
}

// exhausted names the budget that has run out, if one has.
func (b budgets) exhausted(spec schemas.Task) string {
	switch {
	case b.failures > *spec.Retries:
		return fmt.Sprintf("no retries are left (retries: %d)", *spec.Retries)
	case b.losses > LostBudget:
		return fmt.Sprintf("gave up after %d attempts in a row were lost or could not start", b.losses)
	case b.attempts >= maxAttempts:
		return fmt.Sprintf("gave up after %d attempts", b.attempts)
	case b.limited >= maxRateLimited:
		return "gave up after a week of this"
	case b.timeLeft <= 0:
		return fmt.Sprintf("its timeout of %s is used up", spec.Timeout)
	}
	return ""
}

// delay is the wait after the nth failure in a row: 1s, 2s, 4s, up to a minute.
func delay(n int) (d time.Duration) {
	curve := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Second),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(time.Minute),
		backoff.WithRandomizationFactor(0),
		backoff.WithMaxElapsedTime(0),
	)
	for range n {
		d = curve.NextBackOff()
	}
	return d
}
