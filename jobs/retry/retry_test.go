package retry

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

const mib = int64(schemas.MiB)

// play feeds outcomes to Decide as a runner would. "oom+" has advanced, "lost*" has taken a
// snapshot, "exit?" was disturbed by a restore, and "setup!" is permanent. It fails the test if the task ends before the last.
func play(t *testing.T, h History, outcomes string) Decision {
	t.Helper()
	h.Spec.Memory = 128 * schemas.MiB
	h.Spec = h.Spec.WithDefaults()
	d := Decision{State: schemas.StateRetrying, Memory: 128 * mib}
	for i, word := range strings.Fields(outcomes) {
		if d.State.Final() {
			t.Fatalf("ended after %d attempts: %s", i, d.Message)
		}
		h.Attempts = append(h.Attempts, Attempt{
			Attempt: schemas.Attempt{
				Outcome: schemas.Outcome(strings.TrimRight(word, "+*?!")), Message: word, ExitCode: new(3), MemoryBytes: d.Memory,
			},
			Ran: time.Minute, Advanced: strings.HasSuffix(word, "+"), Permanent: strings.HasSuffix(word, "!"),
			Snapshotted: strings.HasSuffix(word, "*"), Disturbed: strings.HasSuffix(word, "?"),
		})
		d = Decide(h)
	}
	return d
}

func TestDecide(t *testing.T) {
	times := strings.Repeat
	spec := func(s schemas.Task) History { return History{Spec: s} }
	noRetries, anyExit := spec(schemas.Task{Retries: new(0)}), spec(schemas.Task{RetryOnExit: schemas.ExitCodes{Any: true}})
	for _, c := range []struct {
		name     string
		history  History
		outcomes string
		state    schemas.State
		mib      int64
		delay    time.Duration
		message  string
	}{
		{"success", History{}, "succeeded", "succeeded", 128, 0, ""},
		{"an exit fails", History{}, "exit", "failed", 128, 0, "exit"},
		{"an unlisted exit fails", spec(schemas.Task{RetryOnExit: schemas.ExitCodes{Codes: []int{75}}}), "exit", "failed", 128, 0, ""},
		{"a listed exit is retried", spec(schemas.Task{RetryOnExit: schemas.ExitCodes{Codes: []int{3}}}), "exit", "retrying", 128, time.Second, ""},
		{"exits back off", anyExit, "exit exit exit", "retrying", 128, 4 * time.Second, ""},
		{"retries run out", anyExit, times("exit ", 4), "failed", 128, 0, "retries: 3"},
		{"snapshots do not renew retries", anyExit, times("exit* ", 4), "failed", 128, 0, "retries: 3"},
		{"but they do the budget of losses", History{Snapshot: 9}, times("lost* ", 9), "retrying", 128, 0, "continuing from snapshot 9"},
		{"moves are free", History{Snapshot: 1, Wants: 256 * mib}, times("suspended ", 200), "retrying", 256, 0, "from snapshot 1"},
		{"a stall goes back to the checkpoint", History{Snapshot: 1, Checkpoint: 7}, "stalled", "retrying", 128, 0, "stalled; resuming from checkpoint 7"},
		{"a failure after a restore is excused", noRetries, "drained exit?", "retrying", 128, 0, "a restore broke a connection"},
		{"once", noRetries, "drained exit? exit", "failed", 128, 0, "exit"},
		{"growth is free", noRetries, "oom oom", "retrying", 512, 0, "starting over with 512 MiB, since there is no checkpoint"},
		{"only a checkpoint resumes", History{Checkpoint: 7}, "oom", "retrying", 256, 0, "oom; resuming with 256 MiB from checkpoint 7"},
		{"after any outcome", History{Checkpoint: 7}, "lost", "retrying", 128, 0, "lost; resuming from checkpoint 7"},
		{"and so with none", History{}, "drained", "retrying", 128, 0, "drained; starting over, since"},
		{"an OOM at the limit is not", noRetries, "oom oom oom", "failed", 512, 0, "retries: 0"},
		{"growth stops at max_memory", spec(schemas.Task{MaxMemory: 200 * schemas.MiB}), "oom oom", "retrying", 200, 0, ""},
		{"a leak that advances goes on", History{}, times("oom+ ", 50), "retrying", 512, 0, ""},
		{"one that does not stops", History{}, times("oom ", 2+4), "failed", 512, 0, "no retries"},
		{"stalls use retries", History{}, times("stalled ", 4), "failed", 128, 0, "no retries"},
		{"losses do not", noRetries, times("lost ", 5), "retrying", 128, 0, ""},
		{"but have a budget", History{}, times("lost setup ", 3), "failed", 128, 0, "6 attempts in a row"},
		{"which advancing renews", History{}, times("lost ", 5) + "drained+ " + times("lost ", 5), "retrying", 128, 0, ""},
		{"set-up backs off", History{}, "setup setup", "retrying", 128, 2 * time.Second, ""},
		{"unless it is permanent", History{}, "setup!", "failed", 128, 0, "setup!"},
		{"drains are free", noRetries, times("drained ", 200), "retrying", 128, 0, ""},
		{"the ceiling", History{}, times("lost+ ", 100), "failed", 128, 0, "after 100 attempts"},
		{"a timeout is final", anyExit, "timeout", "failed", 128, 0, ""},
		{"time adds up", spec(schemas.Task{Timeout: schemas.Duration(2 * time.Minute)}), "drained lost", "failed", 128, 0, "timeout"},
		{"a cancelled task is not resumed", History{Cancelled: true}, "lost", "cancelled", 128, 0, ""},
		{"but may have succeeded first", History{Cancelled: true}, "succeeded", "succeeded", 128, 0, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := play(t, c.history, c.outcomes)
			if d.State != c.state || d.Memory != c.mib*mib || d.Delay != c.delay || !strings.Contains(d.Message, c.message) {
				t.Errorf("got %+v; want %s with %d MiB after %s, saying %q", d, c.state, c.mib, c.delay, c.message)
			}
		})
	}
}

func TestARateLimitSpendsNoBudget(t *testing.T) {
	// limit refuses every attempt until the task ends, and returns each one's delay.
	limit := func(retryAfter time.Duration) (delays []time.Duration, waited time.Duration) {
		h := History{Spec: schemas.Task{Retries: new(0)}.WithDefaults()}
		for {
			ended := schemas.Attempt{Outcome: schemas.OutcomeSetup, EndedAt: time.Time{}.Add(waited)}
			h.Attempts = append(h.Attempts, Attempt{Attempt: ended, RetryAfter: retryAfter})
			d := Decide(h)
			if d.State.Final() {
				return delays, waited
			}
			delays, waited = append(delays, d.Delay), waited+d.Delay
		}
	}
	for _, retryAfter := range []time.Duration{time.Second, 6 * time.Hour} {
		delays, waited := limit(retryAfter)
		if waited < maxRateLimited || len(delays) > 750 {
			t.Fatalf("told to wait %s, it gave up after %s and %d attempts", retryAfter, waited, len(delays))
		}
		if delays[0] != retryAfter || !slices.IsSorted(delays) || slices.Max(delays) != max(retryAfter, maxRateLimitDelay) {
			t.Errorf("told to wait %s, it waited %v", retryAfter, delays)
		}
	}
}

func TestGrowthStopsAtTheLargestRunner(t *testing.T) {
	for largest, want := range map[int64]int64{200 * mib: 200 * mib, 64 * mib: 128 * mib, 0: 256 * mib} {
		last := Attempt{Attempt: schemas.Attempt{Outcome: schemas.OutcomeOOM, MemoryBytes: 128 * mib}, LargestRunner: largest}
		if d := Decide(History{Spec: schemas.Task{}.WithDefaults(), Attempts: []Attempt{last}}); d.Memory != want {
			t.Errorf("with a largest runner of %d, it got %d, want %d", largest, d.Memory, want)
		}
	}
}
