package jobs_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func withStorage(size int64) func(*jobs.Config) {
	return func(cfg *jobs.Config) { cfg.Streams.Storage = size }
}

func (in *installation) submitBytes(owner string, size int) error {
	_, _, err := in.Service.Submit(in.t.Context(), schemas.Task{Owner: owner, Image: "app", Input: fmt.Appendf(nil, "%q", strings.Repeat("x", size))}, "")
	return err
}

func (in *installation) upload(owner string, size int) error {
	_, _, err := in.Service.PutBlob(in.t.Context(), owner, io.LimitReader(rand.Reader, int64(size)))
	return err
}

var figures = regexp.MustCompile(`is full: owner ann holds [\d.]+ MiB and needs [\d.]+ KiB more, but its share is [\d.]+ MiB of [\d.]+ MiB; `)

// fill has ann add to a store until she is refused even a little. Nearly all of it must be hers by then, and bob must still have room.
func fill(t *testing.T, add func(owner string, size int) error, measure func(context.Context) (used, size int64, err error)) {
	for _, size := range []int{100 << 10, 2 << 10} {
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			err = add("ann", size)
		}
		if !errors.Is(err, jobs.ErrFull) || !figures.MatchString(err.Error()) {
			t.Fatalf("ann got %v", err)
		}
	}
	if used, size, err := measure(t.Context()); must(used, err) < size*85/100 {
		t.Errorf("ann was refused with %d of %d bytes in use", used, size)
	}
	if err := add("bob", 100<<10); err != nil {
		t.Errorf("bob got %v", err)
	}
}

func TestOneOwnerCannotFillAStore(t *testing.T) {
	t.Parallel()
	t.Run("queue", func(t *testing.T) {
		in := install(t, jobstest.Start(t), withStorage(128<<20))
		fill(t, in.submitBytes, in.Backend.Queue.MeasureWork)
	})
	t.Run("chunks", func(t *testing.T) {
		in := install(t, jobstest.Start(t), withStorage(4<<20))
		fill(t, in.upload, func(ctx context.Context) (int64, int64, error) {
			return in.Backend.Queue.Measure(ctx, natsstore.Stream)
		})
		in.start("bob", "b").Checkpoint("1", apitest.File{Path: "/work", Content: "saved"})
	})
	t.Run("ledger", func(t *testing.T) {
		in := install(t, &jobstest.Stores{NATS: jobstest.StartNATS(t), Redis: jobstest.StartRedis(t, "--maxmemory", "12mb")})
		running := must(in.Backend.Ledger.Claim(t.Context(), in.admit("ann", "a").Ticket(), ledger.Claimant{Token: ledger.NewToken(), Memory: 512 << 20}))
		must(0, running.Checkpoint(t.Context(), make([]byte, 50<<10), ""))
		fill(t, in.submitBytes, func(ctx context.Context) (int64, int64, error) {
			stats, err := in.Backend.Ledger.Stats(ctx)
			return stats.UsedBytes, stats.MaxBytes, err
		})
		if err := running.Checkpoint(t.Context(), make([]byte, 500<<10), ""); !errors.Is(err, ledger.ErrFull) || !figures.MatchString(err.Error()) {
			t.Errorf("a larger state gave %v", err)
		}
		var err error
		for i := 0; err == nil && i < 2000; i++ {
			err = in.upload("ann", 16)
		}
		if !errors.Is(err, ledger.ErrFull) {
			t.Errorf("tiny uploads gave %v", err)
		}
		if err := running.Checkpoint(t.Context(), make([]byte, 50<<10), ""); err != nil {
			t.Errorf("a state of the same size gave %v", err)
		}
	})
}

func TestOneOwnersEventsDoNotEraseAnothers(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t), withStorage(64<<20)) // of which events have 1.9 MiB
	jobstest.Background(t, func(ctx context.Context) error { return in.Backend.Serve(ctx, jobs.Upkeep{}) })
	events := func(id string) (types string) {
		for e, err := range in.Service.Events(t.Context(), id, 0) {
			types += string(must(e, err).Type) + " "
		}
		return types
	}
	in.start("bob", "b").Succeed("")
	for i := range 8 {
		in.start("ann", fmt.Sprint("a", i)).Succeed(strconv.Quote(strings.Repeat("x", 400<<10)))
	}
	const whole = "queued started succeeded "
	jobstest.Eventually(t, "ann's oldest events are evicted", func() bool { return events("a0") == "succeeded " })
	if last, first, bobs := events("a7"), events("a0"), events("b"); last != whole || first != "succeeded " || bobs != whole {
		t.Errorf("ann's last task has %q and her first %q; bob's has %q", last, first, bobs)
	}
}

func TestUnreadOutputCountsAgainstItsOwner(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t), withStorage(64<<20)) // of which output has 4.5 MiB
	write := func(owner, id string, pieces int) {
		attempt := in.start(owner, id)
		for range pieces {
			attempt.Write(schemas.Stdout, strings.Repeat("x", 32<<10))
		}
		attempt.Succeed("")
	}
	write("bob", "b", 30)
	write("ann", "a", 100)
	must(0, in.Backend.Ledger.SetReaderCursor(t.Context(), "a", "stalled", 0, time.Hour))
	jobstest.Background(t, func(ctx context.Context) error { return in.Backend.Serve(ctx, jobs.Upkeep{}) })
	lost := func(id string) (bytes int64) {
		for piece, err := range in.Service.Logs(t.Context(), id, jobs.LogOptions{}) {
			bytes += must(piece, err).Lost
		}
		return bytes
	}
	jobstest.Eventually(t, "ann has lost her oldest", func() bool { return lost("a") > 0 })
	if bytes := lost("b"); bytes > 0 {
		t.Errorf("bob has lost %d bytes", bytes)
	}
}

func TestARecountMendsTheAccounts(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	in.work("a")
	in.start("bob", "b").Succeed(`"done"`)
	redis := jobstest.Client(in.stores.Redis)
	accounts := func() map[string]string {
		totals := map[string]string{}
		for _, account := range []string{"ledger", "queue", "chunks"} {
			for owner, total := range must(redis.HGetAll(t.Context(), "rekindle:usage:"+account).Result()) {
				totals[account+" "+owner] = total
			}
		}
		return totals
	}
	// A blob's empty marks are charged only by a recount.
	must(0, in.Backend.Recount(t.Context()))
	want := accounts()

	redis.Del(t.Context(), must(redis.Keys(t.Context(), "rekindle:usage:*").Result())...)
	must(0, in.Backend.Ledger.Charge(t.Context(), ledger.ChunksAccount, "gone", "cy", 1<<40))
	redis.HSet(t.Context(), "rekindle:usage:ledger:items", "gone", "2048 dee")
	redis.HSet(t.Context(), "rekindle:usage:ledger", "dee", 2048)
	redis.HIncrBy(t.Context(), "rekindle:usage:ledger", "*", 2048)
	must(0, in.Backend.Recount(t.Context()))
	if got := accounts(); !maps.Equal(got, want) || want["chunks ann"] == "" || want["ledger bob"] == "" || want["queue bob"] != "" {
		t.Errorf("the accounts were %v, and are now %v", want, got)
	}
}

func TestAPageOfLargeTasksEndsEarly(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	const tasks = 40
	for range tasks {
		must(0, in.submitBytes("ann", 500<<10))
	}
	first := must(in.Service.List(t.Context(), jobs.Filter{Limit: 1000}))
	rest := must(in.Service.List(t.Context(), jobs.Filter{Limit: 1000, Cursor: first.Next}))
	if len(first.Tasks) == tasks || len(first.Tasks)+len(rest.Tasks) != tasks || rest.Next != "" {
		t.Errorf("the pages have %d and %d tasks, and then %q", len(first.Tasks), len(rest.Tasks), rest.Next)
	}
}
