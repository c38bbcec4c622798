package ledger_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// recorder stands where NATS does, and keeps each event's first publication.
type recorder struct {
	mu      sync.Mutex
	down    bool
	events  []schemas.Event
	repeats int
}

func (r *recorder) PublishEvent(_ context.Context, e schemas.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		return errors.New("down")
	}
	if !slices.ContainsFunc(r.events, func(old schemas.Event) bool { return old.Incarnation == e.Incarnation && old.Seq == e.Seq }) {
		r.events = append(r.events, e)
	} else {
		r.repeats++
	}
	return nil
}

func (r *recorder) of(incarnation string) []schemas.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e schemas.Event) bool { return e.Incarnation != incarnation })
}

type fixture struct {
	*ledger.Ledger
	ctx    context.Context
	redis  *jobstest.Redis
	events *recorder
}

func open(t *testing.T, redisArgs ...string) *fixture {
	t.Parallel()
	f := &fixture{ctx: t.Context(), redis: jobstest.StartRedis(t, redisArgs...), events: &recorder{}}
	f.Ledger = must(ledger.Open(f.ctx, jobstest.Client(f.redis), nil, f.events))
	return f
}

// must fails the test, by panic, on an error that the test does not provoke.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func spec(id string) schemas.Task { return schemas.Task{ID: id, Image: "app"}.WithDefaults() }

func (f *fixture) admit(s schemas.Task) *ledger.Entry {
	task, _, err := f.Admit(f.ctx, ledger.Submission{Spec: s})
	return must(task, err)
}

func claimant(task *ledger.Entry, lease time.Duration) ledger.Claimant {
	return ledger.Claimant{Token: ledger.NewToken(), Runner: "host", Driver: "test", Lease: lease, Memory: task.Memory}
}

func (f *fixture) claim(task *ledger.Entry, lease time.Duration) *ledger.Claim {
	return must(f.Claim(f.ctx, task.Ticket(), claimant(task, lease)))
}

// expire lets a short lease lapse, and ends its attempt.
func (f *fixture) expire(id string) *ledger.Entry {
	for deadline := time.Now().Add(jobstest.Timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		must(f.MarkReachable(f.ctx, time.Hour))
		if task := must(f.Expire(f.ctx, id)); task.State != schemas.StateRunning {
			return task
		}
	}
	panic("the lease never lapsed")
}

func wantErr(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
