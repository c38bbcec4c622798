package bench

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// store is a ledger that holds some tasks: half of them finished, and half waiting.
type store struct {
	b       *testing.B
	backend *jobs.Backend
	service *jobs.Service
	size    int
}

func fill(b *testing.B, size int) *store {
	stores := jobstest.Start(b)
	config := stores.Config(b)
	config.Log = slog.New(slog.DiscardHandler)
	s := &store{b: b, backend: jobstest.Connect(b, config), size: size}
	s.service = jobs.NewService(s.backend)

	sync := func(when string) {
		check(b, jobstest.Client(stores.Redis).ConfigSet(b.Context(), "appendfsync", when).Err())
	}
	check(b, jobstest.Client(stores.Redis).ConfigSet(b.Context(), "auto-aof-rewrite-percentage", "0").Err())
	sync("no")
	defer sync("always")
	inParallel(b, size, func(i int) error {
		t, err := s.admit(b.Context(), "task-"+strconv.Itoa(i))
		if err == nil && i%2 == 0 {
			_, err = s.backend.Ledger.Cancel(b.Context(), &t.Record)
		}
		return err
	})
	return s
}

func (s *store) admit(ctx context.Context, id string) (*ledger.Entry, error) {
	spec := schemas.Task{ID: id, Image: "busybox", Tags: map[string]string{"name": id}}
	t, _, err := s.backend.Ledger.Admit(ctx, ledger.Submission{Spec: spec.WithDefaults()})
	return t, err
}

func (s *store) anyID() string { return "task-" + strconv.Itoa(rand.IntN(s.size)) }

func (s *store) status() float64 {
	return timed(func() {
		_, err := s.service.Status(s.b.Context(), s.anyID())
		check(s.b, err)
	})
}

func (s *store) list() float64 {
	return timed(func() {
		for _, filter := range []jobs.Filter{{}, {State: schemas.StateCancelled}, {Tags: map[string]string{"name": s.anyID()}}} {
			page, err := s.service.List(s.b.Context(), filter)
			if check(s.b, err); len(page.Tasks) == 0 {
				s.b.Fatalf("%+v matches nothing", filter)
			}
		}
	})
}

func (s *store) claim() float64 {
	t, err := s.admit(s.b.Context(), schemas.NewID())
	check(s.b, err)
	return timed(func() {
		_, err := s.backend.Ledger.Claim(s.b.Context(), t.Ticket(), ledger.Claimant{Token: ledger.NewToken(), Runner: "bench", Lease: time.Hour, Memory: t.Memory})
		check(s.b, err)
	})
}

func BenchmarkLedger(b *testing.B) {
	small, large := fill(b, scaled(10_000)), fill(b, scaled(100_000))
	samples := interleave(scaled(500), large.status, small.status, large.list, small.list, large.claim, small.claim)
	for i, what := range []string{"status", "three lists", "claim"} {
		compare(fmt.Sprintf("%s with %d tasks stored, ms", what, large.size), samples[2*i], samples[2*i+1], atMost(1.5))
	}
}
