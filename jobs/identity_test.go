package jobs_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store/s3test"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// installation is a backend that sweeps only when the test says so.
type installation struct {
	apitest.Server
	t      *testing.T
	stores *jobstest.Stores
}

func install(t *testing.T, stores *jobstest.Stores, change ...func(*jobs.Config)) *installation {
	cfg := stores.Config(t)
	for _, change := range change {
		change(&cfg)
	}
	b := jobstest.Connect(t, cfg)
	return &installation{Server: apitest.Server{Backend: b, Service: jobs.NewService(b)}, t: t, stores: stores}
}

func (in *installation) admit(owner, id string) *ledger.Entry {
	_, _, err := in.Service.Submit(in.t.Context(), schemas.Task{ID: id, Owner: owner, Image: "app"}, "")
	must(0, err)
	return must(in.Backend.Ledger.Get(in.t.Context(), id))
}

func (in *installation) start(owner, id string) *apitest.Attempt {
	in.admit(owner, id)
	return in.Claim(in.t, id)
}

// work leaves a checkpoint, output, events and an upload in the stores.
func (in *installation) work(id string) {
	attempt := in.start("ann", id)
	attempt.Checkpoint("1", apitest.File{Path: "/work", Content: id})
	attempt.Write(schemas.Stdout, id)
	digest, _, err := in.Service.PutBlob(in.t.Context(), "ann", strings.NewReader(id))
	must(0, err)
	_, _, err = in.Service.Submit(in.t.Context(), schemas.Task{Owner: "ann", Image: "app", Files: map[string]schemas.File{"in": {Blob: digest}}}, "")
	must(0, err)
}

// contents lists the chunks, and the ids that have events or output.
func (in *installation) contents() (names []string) {
	for name, err := range in.Backend.Chunks.List(in.t.Context(), "") {
		if must(0, err); !strings.HasPrefix(name, "ledger.") {
			names = append(names, name)
		}
	}
	for id := range must(in.Backend.Queue.Histories(in.t.Context())) {
		names = append(names, id)
	}
	slices.Sort(names)
	return names
}

func (in *installation) sweepKeepsAll(otherLedgers int) {
	in.t.Helper()
	before := in.contents()
	must(0, in.Backend.SweepOnce(in.t.Context()))
	if after := in.contents(); len(before) == 0 || !slices.Equal(before, after) {
		in.t.Fatalf("the stores held %q, and now hold %q", before, after)
	}
	if others := in.Backend.OtherLedgers(); len(others) != otherLedgers {
		in.t.Fatalf("other ledgers are %q, want %d", others, otherLedgers)
	}
}

func (in *installation) forgetOthers() {
	must(0, in.Backend.SweepOnce(in.t.Context(), in.Backend.OtherLedgers()...))
}

func TestAnEmptyRedisDeletesNothing(t *testing.T) {
	t.Parallel()
	right := install(t, jobstest.Start(t))
	right.work("a")
	right.sweepKeepsAll(0)

	wrong := install(t, &jobstest.Stores{NATS: right.stores.NATS, Redis: jobstest.StartRedis(t)})
	wrong.sweepKeepsAll(1)
	wrong.work("b")
	right.sweepKeepsAll(1)

	right.forgetOthers()
	if left := strings.Join(right.contents(), " "); strings.Contains(left, "t.b.") || !strings.Contains(left, "t.a.") {
		t.Errorf("once the wrong ledger is forgotten, the stores hold %s", left)
	}
	right.sweepKeepsAll(0)
}

func TestARedisThatIsEmptiedUnderAServerDeletesNothing(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	in.work("a")
	before, chunks := in.contents(), in.Backend.Chunks
	in.Backend.Chunks = onList{chunks, func() { jobstest.Client(in.stores.Redis).FlushAll(t.Context()) }}
	if err := in.Backend.SweepOnce(t.Context()); !errors.Is(err, ledger.ErrReplaced) {
		t.Errorf("a sweep during which Redis was emptied gave %v", err)
	}
	if in.Backend.Chunks = chunks; !slices.Equal(in.contents(), before) {
		t.Errorf("the stores held %q, and now hold %q", before, in.contents())
	}

	must(in.Backend.Ledger.MarkReachable(t.Context(), 0))
	in.sweepKeepsAll(1)
	if in.forgetOthers(); len(in.contents()) > 0 {
		t.Errorf("left: %q", in.contents())
	}
}

type onList struct {
	checkpoint.Store
	do func()
}

func (s onList) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	s.do()
	return s.Store.List(ctx, prefix)
}

func TestAnOlderCopyOfRedisDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, afterTheCopy := range map[string]func(*installation){
		"a server runs on": func(in *installation) { must(0, in.Backend.KeepMarked(t.Context())) },
		"a daemon stops":   func(in *installation) { must(0, must(jobs.Connect(t.Context(), in.stores.Config(t))).Close()) },
	} {
		t.Log(name)
		in := install(t, jobstest.Start(t))
		redis := jobstest.Client(in.stores.Redis)
		backup := must(redis.Dump(t.Context(), "rekindle:meta").Result())
		in.work("a")
		afterTheCopy(in)

		redis.FlushAll(t.Context())
		must(redis.Restore(t.Context(), "rekindle:meta", 0, backup).Result())
		install(t, in.stores).sweepKeepsAll(1)
	}
}

func TestNothingExpiresOnTheWordOfAnOlderCopy(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	in.start("ann", "a").Succeed("")
	must(0, in.Backend.KeepMarked(t.Context()))
	jobstest.Client(in.stores.Redis).HDel(t.Context(), "rekindle:meta", "generation")
	if err := in.Backend.ExpireAll(t.Context()); !errors.Is(err, ledger.ErrReplaced) {
		t.Errorf("expiry gave %v", err)
	}
	must(0, in.Backend.KeepMarked(t.Context()))
	must(0, in.Backend.ExpireAll(t.Context()))
	if _, err := in.Service.Status(t.Context(), "a"); err != nil || len(in.Backend.OtherLedgers()) != 1 {
		t.Errorf("the task gave %v, beside the ledgers %q", err, in.Backend.OtherLedgers())
	}
}

func TestStoresWithNoMarksGoToTheLedgerThatKnowsThem(t *testing.T) {
	t.Parallel()
	right := install(t, jobstest.Start(t))
	right.work("a")
	conn := must(nats.Connect(right.stores.NATS.URL))
	t.Cleanup(conn.Close)
	marks := must(must(jetstream.New(conn)).Stream(t.Context(), "REKINDLE_IDENTITY"))

	must(0, marks.Purge(t.Context()))
	right.sweepKeepsAll(0)
	must(0, marks.Purge(t.Context()))
	install(t, &jobstest.Stores{NATS: right.stores.NATS, Redis: jobstest.StartRedis(t)}).sweepKeepsAll(1)
}

func TestTwoInstallationsOnOnePrefixDeleteNothing(t *testing.T) {
	url := s3test.Start(t).URL(s3test.Bucket + "/shared")
	for _, variable := range s3test.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	inBucket := func(cfg *jobs.Config) { cfg.ChunksURL = url }
	first := install(t, jobstest.Start(t), inBucket)
	first.work("a")
	first.sweepKeepsAll(0)

	second := install(t, jobstest.Start(t), inBucket)
	second.work("b")
	second.sweepKeepsAll(1)
	first.sweepKeepsAll(1)
}
