package chaos

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// clockSlack allows for an event's time being an estimate of Redis's clock, from just before its write.
const clockSlack = 100 * time.Millisecond

// taken is what events tell of a snapshot.
type taken struct {
	event schemas.Event
	// holds is the progress that was reported before it can have been captured.
	holds []schemas.Event
	// outdated says that a checkpoint has followed it, or a failure that it would only repeat.
	outdated bool
	// last says that its attempt left in it, so that nothing came after.
	last bool
}

// restores checks what each attempt began with, against the snapshots before it.
func (c *checker) restores(events []schemas.Event) {
	var (
		newest   taken
		progress []schemas.Event // of the running attempt
		// timerSet is no later than when the timer of the next snapshot began.
		timerSet time.Time
	)
	for _, e := range events {
		if e.Attempt < 1 || e.Attempt > len(c.Status.Attempts) {
			continue
		}
		switch a := c.Status.Attempts[e.Attempt-1]; e.Type {
		case schemas.EventStarted:
			c.restore(a, newest)
			progress, timerSet = nil, e.Time
			newest.outdated = newest.outdated || a.BeganWith != schemas.FromSnapshot
		case schemas.EventProgress:
			progress = append(progress, e)
		case schemas.EventCheckpoint:
			newest.outdated = true
		case schemas.EventSnapshot:
			c.require(c.SnapshotEvery != schemas.Off, rightEnd, "its snapshots are off, and it took one")
			// One that came sooner than the timer is its attempt's last, and holds all.
			due := timerSet.Add(time.Duration(cmp.Or(c.SnapshotEvery, schemas.DefaultSnapshotEvery)) - clockSlack)
			late := func(p schemas.Event) bool { return p.Time.After(due) }
			newest, timerSet = taken{event: e, holds: slices.DeleteFunc(slices.Clone(progress), late)}, e.Time
		case schemas.EventRetrying, schemas.EventWaiting:
			if newest.event.Attempt == a.Number && leftInSnapshot(a) {
				newest.holds, newest.last = progress, true
			}
			c.require(a.Outcome != schemas.OutcomeSuspended || newest.event.Attempt == a.Number, noRepeat, "attempt %d moved, and took no snapshot", a.Number)
			c.require(a.Outcome != schemas.OutcomeDrained || c.SnapshotEvery == schemas.Off || len(progress) == 0 || newest.event.Attempt == a.Number || !leftInSnapshot(a),
				noRepeat, "attempt %d was drained with no snapshot, and does not say why", a.Number)
			newest.outdated = newest.outdated || a.Outcome == schemas.OutcomeExit || killedInGuest(a)
		}
	}
}

// leftInSnapshot is true of a move and a wait, and of a drain unless that says otherwise.
func leftInSnapshot(a schemas.Attempt) bool {
	return a.Outcome == schemas.OutcomeSuspended || a.Outcome == schemas.OutcomeDrained && !strings.Contains(a.Message, "took no snapshot")
}

func killedInGuest(a schemas.Attempt) bool {
	return a.Outcome == schemas.OutcomeOOM && strings.HasPrefix(a.Message, "ran out of memory")
}

// restore checks one attempt, given the newest snapshot when it began.
func (c *checker) restore(a schemas.Attempt, newest taken) {
	// Two faults can kill both of the VMs that an attempt tries to restore. None damages a snapshot.
	c.require(a.Fallback == "" || strings.Contains(a.Fallback, "did not start"), noStaleSnapshot, "attempt %d fell back: %s", a.Number, a.Fallback)
	if a.BeganWith != schemas.FromSnapshot {
		handedOver := newest.last && newest.event.Attempt == a.Number-1
		c.require(!handedOver || a.Fallback != "", noRepeat, "attempt %d left in a snapshot, and the next began with %s", a.Number-1, a.BeganWith)
		return
	}
	c.require(a.Snapshot == newest.event.Snapshot, noStaleSnapshot, "attempt %d began with snapshot %d, and the newest was %d", a.Number, a.Snapshot, newest.event.Snapshot)
	c.require(!newest.outdated, noStaleSnapshot, "attempt %d began with snapshot %d, after a checkpoint, a failure or a restart", a.Number, a.Snapshot)

	t, rule := newTranscript(c.Output), noStaleSnapshot
	if newest.last {
		rule = noRepeat
		if before, now := t.attempts[newest.event.Attempt], t.attempts[a.Number]; before != nil && now != nil {
			c.require(now.from-now.repeats == before.to, rule, "attempt %d left in a snapshot, and attempt %d repeats some of its output", newest.event.Attempt, a.Number)
		}
	}
	if lines := t.of(a.Number); len(lines) > 0 {
		steps := lines[len(lines)-1].StepLog
		i := slices.IndexFunc(newest.holds, func(p schemas.Event) bool { return retakes(steps, p) })
		if i >= 0 {
			c.require(false, rule, "snapshot %d was taken after step %s, and attempt %d went on from it to %v", a.Snapshot, newest.holds[i].Message, a.Number, steps)
		}
	}
}

// retakes reports whether steps has another step in the place of one that a progress event reported.
func retakes(steps worker.StepLog, progress schemas.Event) bool {
	n := int(*progress.Done)
	return n <= len(steps) && steps[n-1].String() != progress.Message
}
