package apitest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const snapshotKind = "test"

// Attempt is a claimed task, which does what the test says.
type Attempt struct {
	t       Failer
	ctx     context.Context
	backend *jobs.Backend
	claim   *ledger.Claim
	pieces  int
	offset  int64
}

// Claim starts the next attempt of a task, once it exists and may start.
func (s *Server) Claim(t Failer, id string) *Attempt {
	ctx := context.Background()
	for deadline := time.Now().Add(jobstest.Timeout); ; time.Sleep(10 * time.Millisecond) {
		var claim *ledger.Claim
		task, err := s.Backend.Ledger.Get(ctx, id)
		if err == nil {
			by := ledger.Claimant{Token: ledger.NewToken(), Runner: "host-a", Driver: "test", Lease: time.Hour, Memory: task.Memory, SnapshotKind: snapshotKind}
			claim, err = s.Backend.Ledger.Claim(ctx, task.Ticket(), by)
		}
		_, early := errors.AsType[*ledger.WaitError](err)
		if (!early && !errors.Is(err, ledger.ErrNotFound) && !errors.Is(err, ledger.ErrNotOffered)) || time.Now().After(deadline) {
			check(t, err)
			return &Attempt{t: t, ctx: ctx, backend: s.Backend, claim: claim, offset: claim.Entry.OutputEnd(claim.Attempt())}
		}
	}
}

// Write adds to the attempt's output.
func (a *Attempt) Write(stream, text string) {
	a.pieces++
	a.offset += int64(len(text))
	piece := schemas.Output{Attempt: a.claim.Attempt(), Stream: stream, Data: []byte(text), Offset: a.offset}
	check(a.t, a.backend.Queue.PublishOutput(a.ctx, &a.claim.Entry.Record, a.pieces, piece))
}

// Lose adds output that is gone before anyone reads it.
func (a *Attempt) Lose(bytes int64) { a.offset += bytes }

// Repeat says, before any Write, that the attempt's snapshot is that many bytes behind the task's output.
func (a *Attempt) Repeat(bytes int64) { check(a.t, a.claim.BeginOutput(a.ctx, a.offset, bytes)) }

// Grow records a larger grant of memory.
func (a *Attempt) Grow(memory schemas.Size) { check(a.t, a.claim.Grow(a.ctx, int64(memory))) }

// Snapshot commits the snapshot of a VM that holds nothing.
func (a *Attempt) Snapshot() {
	task := a.claim.Entry
	store, err := snapshot.NewStore(a.backend.SnapshotsFor(task.Owner), object.Key(snapshotKind), task.Scope(), task.Owner, task.Token)
	check(a.t, err)
	ref, err := store.Append(a.ctx, snapshot.Ref{}, strings.NewReader(""), func(func(snapshot.Page, error) bool) {})
	check(a.t, err)
	check(a.t, a.claim.Snapshot(a.ctx, snapshot.Ref{}, ledger.StoredSnapshot{Ref: ref, Kind: snapshotKind, Checkpoint: a.claim.CheckpointSeq()}))
}

// FallBack says why the attempt cannot begin with its snapshot.
func (a *Attempt) FallBack(why string) { check(a.t, a.claim.FallBack(a.ctx, why)) }

// Progress reports progress.
func (a *Attempt) Progress(done, total int64, message string) {
	check(a.t, a.claim.Progress(a.ctx, schemas.Progress{Done: done, Total: total, Message: message}))
}

// SetMessage says in the task's status what the attempt is busy with.
func (a *Attempt) SetMessage(message string) { check(a.t, a.claim.SetMessage(a.ctx, message)) }

// Warn publishes a warning.
func (a *Attempt) Warn(message string) { check(a.t, a.claim.Warn(a.ctx, message)) }

// Spawn submits a task file as a child, and returns its id.
func (a *Attempt) Spawn(key, file string) string {
	id, err := a.backend.Spawn(a.ctx, a.claim, key, []byte(file), "")
	check(a.t, err)
	return id
}

// Suspend ends the attempt with a snapshot. The task goes on once one of the waits is over.
func (a *Attempt) Suspend(waits ...schemas.Wait) {
	a.Snapshot()
	ending := ledger.Ending{Outcome: schemas.OutcomeSuspended}
	for _, w := range waits {
		ending.Waits = append(ending.Waits, ledger.Wait{Wait: w})
	}
	a.finish(ending)
}

// Signals returns, as a JSON array, those of one name that the task had when the attempt began.
func (a *Attempt) Signals(name string) string {
	var values []string
	for i := range a.claim.Entry.Signals[name] {
		value, err := a.claim.Signal(a.ctx, name, i)
		check(a.t, err)
		values = append(values, string(value))
	}
	return "[" + strings.Join(values, ",") + "]"
}

// Succeed ends the attempt with exit 0 and a result, which may be empty.
func (a *Attempt) Succeed(result string) {
	a.finish(ledger.Ending{Outcome: schemas.OutcomeSucceeded, ExitCode: new(0), Result: json.RawMessage(result)})
}

// End ends the attempt in any other way. A negative code is none.
func (a *Attempt) End(outcome schemas.Outcome, code int, message string) {
	ending := ledger.Ending{Outcome: outcome, Message: message, Permanent: true}
	if code >= 0 {
		ending.ExitCode = &code
	}
	a.finish(ending)
}

// FailToStart ends the attempt for good, over a field of its spec.
func (a *Attempt) FailToStart(field, message string) {
	a.finish(ledger.Ending{Outcome: schemas.OutcomeSetup, Message: message, Field: field, Permanent: true})
}

func (a *Attempt) finish(ending ledger.Ending) {
	ending.OutputEnd = a.offset
	_, err := a.claim.Finish(a.ctx, ending)
	check(a.t, err)
}

// File is something for a checkpoint to hold. The zero Kind is a regular file.
type File struct {
	Path, Content, Target string
	Kind                  tree.Kind
	Mode                  uint32
}

// FileTime is when every File was modified.
var FileTime = time.Date(2024, time.March, 1, 12, 0, 0, 0, time.UTC)

// Checkpoint commits a state, and files with the folders that lead to them.
func (a *Attempt) Checkpoint(state string, files ...File) {
	var changes bytes.Buffer
	check(a.t, encode(&changes, files))
	task := a.claim.Entry
	w, err := checkpoint.NewWriter(a.ctx, a.backend.ChunksFor(task.Owner), task.Scope(), task.Token, "", 0)
	check(a.t, err)
	draft, err := w.Save(a.ctx, &changes)
	check(a.t, err)
	check(a.t, a.claim.Checkpoint(a.ctx, []byte(state), draft.Ref))
}

func encode(w *bytes.Buffer, files []File) error {
	all := slices.Clone(files)
	for _, f := range files {
		for dir := path.Dir(f.Path); dir != "/"; dir = path.Dir(dir) {
			all = append(all, File{Path: dir, Kind: tree.Dir, Mode: 0o755})
		}
	}
	slices.SortStableFunc(all, func(a, b File) int { return tree.Compare(a.Path, b.Path) })
	enc := tree.NewEncoder(w, tree.Header{})
	for _, f := range slices.CompactFunc(all, func(a, b File) bool { return a.Path == b.Path }) {
		err := enc.Entry(&tree.Entry{
			Path: f.Path, Kind: cmp.Or(f.Kind, tree.File), Mode: cmp.Or(f.Mode, 0o644),
			Size: int64(len(f.Content)), Target: f.Target, ModTime: FileTime,
		})
		for offset := 0; offset < len(f.Content) && err == nil; offset += tree.BlockSize {
			block := f.Content[offset:min(offset+tree.BlockSize, len(f.Content))]
			err = enc.Block(tree.Block{Offset: int64(offset), Data: []byte(block)})
		}
		if err != nil {
			return fmt.Errorf("encode %s: %w", f.Path, err)
		}
	}
	return enc.Close()
}
