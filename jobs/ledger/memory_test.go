package ledger_test

import (
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestMemoryIsKeptForTheLatestAttempts(t *testing.T) {
	f := open(t)
	task := f.admit(spec("leaky"))
	var claim *ledger.Claim
	var want []schemas.MemorySample
	for n := 1; n <= 10; n++ {
		claim = f.claim(task, time.Hour)
		readings := []ledger.Reading{{At: time.Second, Bytes: 4096}, {At: time.Minute, Bytes: int64(n) << 30}}
		check(claim.RecordMemory(f.ctx, readings[:1]))
		ending := ledger.Ending{Outcome: schemas.OutcomeDrained, Memory: readings}
		if n == 5 { // as when a runner dies: what was recorded stands
			ending.Memory, readings = nil, readings[:1]
		}
		task = must(claim.Finish(f.ctx, ending))
		for _, r := range readings {
			want = append(want, schemas.MemorySample{Attempt: n, Time: task.Attempts[n-1].StartedAt.Add(r.At), Bytes: r.Bytes})
		}
	}
	wantErr(t, "recording after the end", claim.RecordMemory(f.ctx, []ledger.Reading{{Bytes: 1 << 20}}), ledger.ErrFenced)

	_, got, err := f.Memory(f.ctx, "leaky")
	if check(err); !slices.Equal(got, want[4:]) {
		t.Errorf("got %v, want the last eight attempts of %v", got, want)
	}
	if events := f.events.of(task.Incarnation); len(events) != 1+2*10 {
		t.Errorf("%d events, want only queued, started and retrying", len(events))
	}
}
