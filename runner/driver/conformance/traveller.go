package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// traveller is a guest with one command, which is saved and restored through a store.
type traveller struct {
	guest
	suite   *suite
	config  vm.Config
	process *vm.Process
	out     printout

	store *snapshot.Store
	ref   snapshot.Ref
	// base, if set, holds the pages of baseRef, and lies under every restored machine.
	base    *driver.Base
	baseRef snapshot.Ref
	// freed counts the pages that snapshots have recorded as zeros.
	freed int
}

func (s *suite) travel(t *testing.T, config vm.Config, script string) *traveller {
	store, err := snapshot.NewStore(new(memstore.Store), object.Key("a key"), checkpoint.Scope{ID: "task", Incarnation: "first"}, "owner", "claim")
	must(t, err)
	config.RootDisk = s.rootDisk
	v := &traveller{guest: s.boot(t, config), suite: s, config: config, store: store}
	v.process, err = v.Run(t.Context(), vm.Command{Args: []string{"sh", "-ec", script}, OOMGroup: true, Stdout: &v.out, Stderr: &v.out})
	must(t, err)
	return v
}

// awaitOutput returns once the command has printed more.
func (v *traveller) awaitOutput(t *testing.T) {
	t.Helper()
	before := v.out.size.Load()
	eventually(t, "the command has printed more", func() bool {
		select {
		case <-v.process.Done():
			exit, err := v.process.Wait(t.Context())
			t.Fatalf("the command ended as %+v, %v: %s", exit, err, v.out.text.String())
		default:
		}
		return v.out.size.Load() > before
	})
}

func (v *traveller) capture(t *testing.T, standalone bool) *vm.Snapshot {
	t.Helper()
	captured, err := v.Capture(t.Context(), vm.CaptureOptions{Standalone: standalone})
	must(t, err)
	return captured
}

func (v *traveller) resume(t *testing.T, captured *vm.Snapshot) {
	t.Helper()
	_, err := captured.Continue(t.Context())
	must(t, err)
}

func (v *traveller) save(t *testing.T, captured *vm.Snapshot) {
	t.Helper()
	head, err := json.Marshal(captured.State)
	must(t, err)
	if captured.Standalone {
		v.ref = snapshot.Ref{}
	}
	if captured.Template != nil {
		gone := func(yield func(snapshot.Page, error) bool) {
			yield(snapshot.Page{}, errors.New("the host no longer has the template"))
		}
		v.ref.Template, err = v.store.PutTemplate(t.Context(), captured.Template.Reread(gone))
		must(t, err)
	}
	v.ref, err = v.store.Append(t.Context(), v.ref, bytes.NewReader(head), func(yield func(snapshot.Page, error) bool) {
		for page, err := range captured.Changes {
			if page.Data == nil {
				v.freed++
			}
			if !yield(page, err) {
				return
			}
		}
	})
	must(t, err)
	must(t, captured.Stored())
	if v.ref.NeedsCompaction() && v.base == nil {
		v.ref, err = v.store.Compact(t.Context(), v.ref)
		must(t, err)
	}
}

func (v *traveller) snapshot(t *testing.T) {
	captured := v.capture(t, false)
	v.resume(t, captured)
	v.save(t, captured)
}

// move takes a last snapshot, and goes on from it.
func (v *traveller) move(t *testing.T) {
	t.Helper()
	v.leave(t)
	v.restore(t)
}

func (v *traveller) leave(t *testing.T) {
	t.Helper()
	captured := v.capture(t, false)
	v.save(t, captured)
	captured.Close()
	must(t, v.Close())
	<-v.process.Done()
}

// restore uses a driver that has no templates.
func (v *traveller) restore(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	head, err := io.ReadAll(v.store.Head(ctx, v.ref))
	var state vm.State
	must(t, err)
	must(t, json.Unmarshal(head, &state))
	began := time.Now()
	pages := v.ref
	if v.base != nil {
		pages, _, _ = v.ref.Over(v.baseRef)
	}
	box, err := vm.Restore(ctx, vmtest.Watch(t, v.suite.cold), v.config, state, v.base, v.store.Pages(ctx, pages))
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	v.guest = guest{box, time.Since(began)}
	v.process, err = box.Adopt(ctx, state.Processes[0], vm.Command{Stdout: &v.out, Stderr: &v.out})
	must(t, err)
}

// finish has the command end, and returns all that it printed.
func (v *traveller) finish(t *testing.T) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	must(t, v.PutFile(ctx, proto.Workspace+"/stop", nil, strings.NewReader("")))
	if exit, err := v.process.Wait(ctx); err != nil || exit.Code != 0 {
		t.Fatalf("the command ended as %+v, %v: %s", exit, err, v.out.text.String())
	}
	return v.out.text.String()
}
