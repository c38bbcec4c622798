package jobs_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/s3store/s3test"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// interrupter is an archive's destination, which acts once while the backup is reading objects.
type interrupter struct {
	bytes.Buffer
	act func()
}

func (w *interrupter) Write(p []byte) (int, error) {
	if act := w.act; act != nil && w.Len() > 100<<10 {
		w.act = nil
		act()
	}
	return w.Buffer.Write(p)
}

func backUp(t *testing.T, cfg jobs.Config, meanwhile func()) []byte {
	w := &interrupter{act: meanwhile}
	if must(jobs.Backup(t.Context(), cfg, w)); w.act != nil {
		t.Fatal("the archive is too small to be interrupted")
	}
	return w.Bytes()
}

func checked(t *testing.T, file []byte) *jobs.Archive {
	return must(jobs.CheckArchive(t.Context(), io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file)))))
}

func noise(size int) string {
	return string(must(io.ReadAll(io.LimitReader(rand.Reader, int64(size)))))
}

func (in *installation) file(id, path string) string {
	view := must(in.Service.Files(in.t.Context(), id))
	return string(must(io.ReadAll(must(view.Open(in.t.Context(), path)))))
}

func (in *installation) output(id string) (text string) {
	for piece, err := range in.Service.Logs(in.t.Context(), id, jobs.LogOptions{}) {
		if text += string(must(piece, err).Data); piece.Lost > 0 {
			in.t.Errorf("%s has lost %d bytes of output", id, piece.Lost)
		}
	}
	return text
}

func TestWhatIsDeletedDuringABackupIsInIt(t *testing.T) {
	t.Parallel()
	moveWhileDeleting(t, "", "")
}

func TestABackupMovesBetweenBucketsAndJetStream(t *testing.T) {
	for _, variable := range s3test.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	server := s3test.Start(t)
	moveWhileDeleting(t, server.URL(s3test.Bucket+"/from"), "")
	moveWhileDeleting(t, "", server.URL(s3test.Bucket+"/to")+"&size=1GiB")
}

func moveWhileDeleting(t *testing.T, fromChunks, toChunks string) {
	ctx, stores, empty := t.Context(), jobstest.Start(t), jobstest.Start(t)
	from, to := stores.Config(t), empty.Config(t)
	from.ChunksURL, to.ChunksURL = fromChunks, toChunks
	source := install(t, stores, func(cfg *jobs.Config) { *cfg = from })
	files := map[string]string{}
	for i := range 12 {
		id := fmt.Sprint("done-", i)
		attempt := source.start("ann", id)
		files[id] = noise(40 << 10)
		attempt.Checkpoint("1", apitest.File{Path: "/work", Content: files[id]})
		attempt.Write(schemas.Stdout, id)
		attempt.Succeed("")
	}
	source.work("running")
	must(source.Service.SetSecret(ctx, "ann", "KEY", schemas.SecretSpec{Value: "the-value-of-the-secret", Expose: true}))
	before := source.contents()

	file := backUp(t, from, func() {
		for id := range files {
			must(0, source.Service.Remove(ctx, id))
		}
		source.admit("ann", "too-late")
		_, err := jobs.Backup(ctx, from, io.Discard)
		wantError(t, err, "another backup is under way")
	})
	jobstest.Background(t, func(ctx context.Context) error { return source.Backend.Serve(ctx, jobs.Upkeep{}) })
	jobstest.Eventually(t, "the removed tasks' objects are gone", func() bool { return !strings.Contains(fmt.Sprint(source.contents()), "t.done-") })

	if got := must(checked(t, file).Restore(ctx, to)); got != (jobs.Restored{Unfinished: 2}) {
		t.Errorf("restored %+v", got)
	}
	target := install(t, empty, func(cfg *jobs.Config) { *cfg = to })
	if target.sweepKeepsAll(0); !slices.Equal(target.contents(), before) {
		t.Errorf("the stores hold %q, want %q", target.contents(), before)
	}
	for id, content := range files {
		if target.file(id, "/work") != content || target.output(id) != id {
			t.Errorf("%s has other files or output", id)
		}
	}
	for _, task := range must(target.Service.List(ctx, jobs.Filter{})).Tasks {
		if has := must(target.Backend.Queue.Has(ctx, &must(target.Backend.Ledger.Get(ctx, task.ID)).Record)); has == task.State.Final() || task.ID == "too-late" {
			t.Errorf("%s is %s, and has a message: %v", task.ID, task.State, has)
		}
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want %q", err, text)
	}
}

func TestABackupOfBusyTasksHasNothingOfTheirFuture(t *testing.T) {
	t.Parallel()
	ctx, stores, empty := t.Context(), jobstest.Start(t), jobstest.Start(t)
	source := install(t, stores)
	ids, done := []string{"a", "b", "c"}, make(chan struct{})
	var working sync.WaitGroup
	for _, id := range ids {
		attempt := source.start("ann", id)
		step := func(n int) {
			attempt.Write(schemas.Stdout, fmt.Sprintln(n))
			attempt.Checkpoint(fmt.Sprint(n), apitest.File{Path: "/work", Content: fmt.Sprint(n)})
			must(0, source.Backend.SweepChunks(ctx, &must(source.Backend.Ledger.Get(ctx, id)).Record))
		}
		step(0)
		working.Go(func() {
			for n := 1; ; n++ {
				select {
				case <-done:
					return
				default:
					step(n)
				}
			}
		})
	}
	file := backUp(t, stores.Config(t), nil)
	close(done)
	working.Wait()

	must(checked(t, file).Restore(ctx, empty.Config(t)))
	target := install(t, empty)
	for _, id := range ids {
		state, task := string(must(target.Service.State(ctx, id))), must(target.Backend.Ledger.Get(ctx, id))
		if target.file(id, "/work") != state || !strings.Contains("\n"+target.output(id), "\n"+state+"\n") {
			t.Errorf("the files or output of %s do not go with its state %s", id, state)
		}
		must(0, target.Backend.Ledger.Publish(ctx, id))
		var last int64
		for e, err := range target.Backend.Queue.Events(ctx, id, done) {
			if must(0, err); e.Seq > last+1 {
				t.Errorf("event %d of %s follows %d", e.Seq, id, last)
			}
			last = max(last, e.Seq)
		}
		if last != task.Events {
			t.Errorf("%s has made %d events, and %d are stored", id, task.Events, last)
		}
	}
}

func TestARestoredSubmissionMakesTheSameTask(t *testing.T) {
	p := unservedPublisher(t)
	ctx, empty := t.Context(), jobstest.Start(t)
	sequence := p.submit("image: app")
	file := backUp(t, p.stores.Config(t), nil)
	p.serve()
	original := p.hear(schemas.ProgressSubject(""), schemas.EventQueued, sequence)

	must(checked(t, file).Restore(ctx, empty.Config(t)))
	target := install(t, empty)
	jobstest.Background(t, func(ctx context.Context) error { return target.Backend.Serve(ctx, jobs.Upkeep{}) })
	jobstest.Eventually(t, "the task is admitted under the same id", func() bool {
		task, err := target.Backend.Ledger.Get(ctx, original.Task)
		return err == nil && task.Submission > sequence
	})
}

func TestAFullStoreWaitsForABackupAndKeepsItsSnapshots(t *testing.T) {
	t.Parallel()
	ctx, in := t.Context(), install(t, jobstest.Start(t), withStorage(8<<20))
	in.start("ann", "saved").Snapshot()
	big := in.start("ann", "big")
	big.Checkpoint("1", apitest.File{Path: "/work", Content: noise(4 << 20)})
	big.Succeed("")
	uploaded := make(chan error, 1)
	backUp(t, in.stores.Config(t), func() {
		must(0, in.Service.Remove(ctx, "big"))
		go func() { uploaded <- in.upload("ann", 4<<20) }()
		time.Sleep(300 * time.Millisecond) // for it to meet the limit; if it is later, the test shows less
	})
	if err := <-uploaded; err != nil || must(in.Backend.Ledger.Get(ctx, "saved")).Stored == nil {
		t.Errorf("the upload gave %v, or a snapshot was dropped for it", err)
	}
}

func TestABackupRidesOutARestartOfTheStores(t *testing.T) {
	t.Parallel()
	source, empty := install(t, jobstest.Start(t)), jobstest.Start(t)
	for range 10 {
		must(0, source.upload("ann", 20<<10))
	}
	want := source.contents()
	file := backUp(t, source.stores.Config(t), func() {
		source.stores.NATS.Stop()
		source.stores.Redis.Stop()
		source.stores.NATS.Start()
		source.stores.Redis.Start()
	})
	must(checked(t, file).Restore(t.Context(), empty.Config(t)))
	if got := install(t, empty).contents(); !slices.Equal(got, want) {
		t.Errorf("the stores hold %q, want %q", got, want)
	}
}

// failingFile fails from its second reading on.
type failingFile struct {
	io.ReaderAt
	broken bool
}

func (f *failingFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.broken && offset > 9<<20 {
		return 0, errors.New("the disk has failed")
	}
	return f.ReaderAt.ReadAt(p, offset)
}

func TestARestoreOverwritesNothingAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	ctx, used, empty := t.Context(), jobstest.Start(t), jobstest.Start(t)
	source := install(t, used)
	source.work("a")
	must(0, source.upload("ann", 10<<20))
	must(source.Service.SetSecret(ctx, "ann", "KEY", schemas.SecretSpec{Value: "the-value-of-the-secret", Expose: true}))
	data := backUp(t, used.Config(t), nil)
	file := &failingFile{ReaderAt: bytes.NewReader(data)}
	archive := must(jobs.CheckArchive(ctx, io.NewSectionReader(file, 0, int64(len(data)))))
	restore := func(cfg jobs.Config) error {
		_, err := archive.Restore(ctx, cfg)
		return err
	}
	usedNATS, usedRedis := &jobstest.Stores{NATS: used.NATS, Redis: empty.Redis}, &jobstest.Stores{NATS: empty.NATS, Redis: used.Redis}

	wantError(t, restore(usedNATS.Config(t)), "NATS is not empty")
	wantError(t, restore(usedRedis.Config(t)), "Redis is not empty")
	_, err := jobs.Backup(ctx, usedNATS.Config(t), io.Discard)
	wantError(t, err, "holds no ledger")
	_, err = jobs.Backup(ctx, usedRedis.Config(t), io.Discard)
	wantError(t, err, "NATS does not belong with this Redis")
	conn := must(nats.Connect(empty.NATS.URL))
	defer conn.Close()
	if streams := must(must(jetstream.New(conn)).AccountInfo(ctx)).Streams; streams > 0 || must(jobstest.Client(empty.Redis).DBSize(ctx).Result()) > 0 {
		t.Error("a refusal has written to the empty stores")
	}

	small := empty.Config(t)
	small.Streams.Storage = 8 << 20
	wantError(t, restore(small), "raise --storage")
	idle := install(t, empty)
	stop := jobstest.Background(t, func(ctx context.Context) error { return idle.Backend.Serve(ctx, jobs.Upkeep{}) })
	wantError(t, restore(empty.Config(t)), "is using these stores")
	stop()

	file.broken = true
	wantError(t, restore(empty.Config(t)), "the disk has failed")
	_, err = jobs.Connect(ctx, empty.Config(t))
	wantError(t, err, "run `rekindle restore` again")
	wantError(t, restore(usedNATS.Config(t)), "NATS is not empty")

	file.broken = false
	otherKey := empty.Config(t)
	otherKey.Keys = []object.Key{object.Key("another key")}
	if got := must(archive.Restore(ctx, otherKey)); got.Locked != 1 {
		t.Errorf("with another key, %d secrets are locked", got.Locked)
	}
	if target := install(t, empty); !slices.Equal(target.contents(), source.contents()) || target.output("a") != "a" {
		t.Errorf("the stores hold %q, want %q", target.contents(), source.contents())
	}
	if must(0, source.Backend.SweepOnce(ctx)); len(source.Backend.OtherLedgers()) > 0 {
		t.Error("a refusal has left a marker among the stores in use")
	}
}
