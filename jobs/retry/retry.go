// Package retry decides what follows an attempt, from the task's history alone.
package retry

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// LostBudget is how many attempts in a row may be lost, or fail to start
	// for a temporary reason, and still be followed by another.
	LostBudget = 5
	// maxAttempts is the ceiling on a task's attempts, drains, moves and rate limits aside.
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
	// Snapshotted is set once it has committed a snapshot.
	Snapshotted bool `json:"snapshotted,omitempty"`
	// Disturbed says that the program has been through a restore which broke one of its
	// connections, or has left it with a secret's old value. A fresh start might not fail.
	Disturbed bool `json:"disturbed,omitempty"`
	// HostOOM marks a kill for memory by the host's kernel, which says nothing about the program.
	HostOOM bool `json:"host_oom,omitempty"`
	// Permanent marks a set-up failure that another try cannot fix.
	Permanent bool `json:"permanent,omitempty"`
	// Field names the part of the spec that a set-up failure is about, if that is known.
	Field string `json:"field,omitempty"`
	// LargestRunner caps the memory that follows a kill for memory. Zero means unknown.
	LargestRunner int64 `json:"largest_runner,omitempty"`
	// RetryAfter marks a set-up failure that is a rate limit, and says how long it lasts.
	RetryAfter time.Duration `json:"retry_after,omitempty"`
	// OutputEnd is how many bytes the task had written when the attempt ended, or 0 if that is unknown.
	OutputEnd int64 `json:"output_end,omitempty"`
	// Repeats is how many of the earlier attempts' bytes came after the snapshot that it began with.
	Repeats int64 `json:"repeats,omitempty"`
}

// Wanted is the memory that should follow an attempt which ran out of it, were there no ceiling.
func (a Attempt) Wanted() int64 {
	doubled := 2 * a.MemoryBytes
	return max(min(doubled, cmp.Or(a.LargestRunner, doubled)), a.MemoryBytes)
}

// interrupted reports whether the attempt was ended from outside, and so may be continued.
func (a Attempt) interrupted() bool {
	return a.planned() || a.Outcome == schemas.OutcomeLost || a.Outcome == schemas.OutcomeSetup || a.HostOOM
}

// planned reports whether it ended with nothing going wrong.
func (a Attempt) planned() bool {
	return a.Outcome == schemas.OutcomeDrained || a.Outcome == schemas.OutcomeSuspended || a.RetryAfter > 0
}

// excused reports whether it failed in a way that a restore may have brought about.
func (a Attempt) excused() bool {
	return a.Disturbed && (a.Outcome == schemas.OutcomeExit || a.Outcome == schemas.OutcomeStalled)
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
	// Snapshot is the seq of its snapshot, or 0 if it has none that is newer than the checkpoint.
	Snapshot int64
	// Wants is the grant that the last attempt was suspended for.
	Wants int64
	// Cancelled is set when a user has asked for the task to stop.
	Cancelled bool
}

// Decision is what follows the last attempt.
type Decision struct {
	// State is retrying or final.
	State   schemas.State
	Message string
	// The rest applies to the next attempt.
	Memory       int64
	Delay        time.Duration
	FromSnapshot bool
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
	next := Decision{State: schemas.StateRetrying, Message: last.Message, Memory: memory, FromSnapshot: h.continues(last, spent)}
	if last.excused() {
		next.Message += ", perhaps because a restore broke a connection or outdated a secret"
	}
	if last.Outcome != schemas.OutcomeSetup || h.Snapshot > 0 && !next.FromSnapshot { // or no work is lost
		next.Message += "; " + h.nextStart(next, last)
	}
	switch {
	case last.excused():
	case last.Outcome == schemas.OutcomeExit:
		next.Delay = delay(spent.failures)
	case last.RetryAfter > 0:
		next.Delay = max(last.RetryAfter, min(spent.limited/4, maxRateLimitDelay))
	case last.Outcome == schemas.OutcomeSetup:
		next.Delay = delay(spent.losses)
	}
	return next
}

// continues reports whether the next attempt begins with the snapshot. It does not if the
// program would only meet the same end again, or if the snapshot itself seems to be at fault.
// An attempt that could not start may never have read it, so then only the last try goes without.
func (h History) continues(last Attempt, spent budgets) bool {
	losses := 0
	if last.Outcome == schemas.OutcomeSetup && !last.planned() && spent.losses == LostBudget {
		return false
	}
	for _, a := range h.Attempts {
		if a.Snapshot == h.Snapshot && !a.planned() && a.Outcome != schemas.OutcomeSetup {
			losses++
		}
	}
	return h.Snapshot > 0 && last.interrupted() && losses < 2
}

// nextStart says what the next attempt begins with.
func (h History) nextStart(next Decision, last Attempt) string {
	grown, reason := "", ""
	if next.Memory > last.MemoryBytes {
		grown = fmt.Sprintf(" with %s", schemas.Size(next.Memory))
	}
	if h.Snapshot > 0 && last.interrupted() && last.Outcome != schemas.OutcomeSetup {
		reason = fmt.Sprintf("two attempts were lost from snapshot %d, so ", h.Snapshot)
	}
	switch {
	case next.FromSnapshot:
		return fmt.Sprintf("continuing%s from snapshot %d", grown, h.Snapshot)
	case h.Checkpoint == 0:
		return fmt.Sprintf("%sstarting over%s, since there is no checkpoint", reason, grown)
	}
	return fmt.Sprintf("%sresuming%s from checkpoint %d", reason, grown, h.Checkpoint)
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
		return a.excused() || a.ExitCode != nil && spec.RetryOnExit.Match(*a.ExitCode)
	case schemas.OutcomeSetup:
		return !a.Permanent
	default:
		return a.Outcome != schemas.OutcomeTimeout
	}
}

func (h History) nextMemory(last Attempt) int64 {
	if last.Outcome != schemas.OutcomeOOM {
		return max(last.MemoryBytes, h.Wants)
	}
	return max(min(last.Wanted(), int64(h.Spec.MaxMemory)), last.MemoryBytes)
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
			b.failures = 0
		}
		// A failure goes back behind any snapshot, so a snapshot is progress only against losses.
		if a.Advanced || a.Snapshotted {
			b.losses = 0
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
		case a.planned():
			continue
		case a.excused():
		case a.Outcome == schemas.OutcomeLost, a.Outcome == schemas.OutcomeSetup:
			b.losses++
		case a.Outcome == schemas.OutcomeOOM && following > a.MemoryBytes: // more memory may well help
		default:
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
