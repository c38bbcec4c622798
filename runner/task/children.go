package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/schemas"
)

// One use of the stores reads so many children, or so much of their specs and results.
const readsPerUse, bytesPerUse = 16, 128 << 10

// spawn gives the stores the attempt's context, so that a caller who leaves does not leave half a child.
func (r *requests) spawn(ctx, pending context.Context, w io.Writer, request proto.Request) error {
	if name, found := r.Mask.Find(slices.Concat([]byte(request.Name+"\n"), request.Data)); found {
		return fmt.Errorf("the key or the file holds the value of secret %s, which must not be stored; name it under `secrets`", name)
	}
	id, err := attempt.RetryValue(pending, func() (string, error) {
		return r.Host.Backend.Spawn(ctx, r.Claim, request.Name, request.Data, r.Steps.Traceparent())
	})
	if err == nil {
		_, err = fmt.Fprintln(w, id)
	}
	return err
}

func (r *requests) fetch(ctx context.Context, w io.Writer, request proto.Request) error {
	child, err := r.child(ctx, request.Name)
	switch {
	case err != nil:
		return err
	case len(request.Data) == 0:
		return errors.New("the path is empty; the child's working folder is a dot")
	case !child.State.Final():
		return fmt.Errorf("task %s is %s, and has no final files yet; wait for it first", child.ID, child.State)
	}
	unlock, err := r.fetching.Hold(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if child, err = r.whole(ctx, child); err != nil {
		return err
	}
	return r.CopyFinalFiles(ctx, w, child, string(request.Data))
}

// whole reads a child's large parts too, and counts a use of the stores for each bytesPerUse of those.
func (r *requests) whole(ctx context.Context, child *ledger.Entry) (*ledger.Entry, error) {
	child, err := attempt.RetryValue(ctx, func() (*ledger.Entry, error) { return r.Host.Backend.Reread(ctx, child) })
	if err != nil {
		return nil, err
	}
	return child, r.limiter.WaitN(ctx, min(child.Size/bytesPerUse, storeRate))
}

func (r *requests) child(ctx context.Context, id string) (*ledger.Entry, error) {
	if !schemas.ValidID(id) {
		return nil, fmt.Errorf("%.80q is not a task's id; give one that spawn has returned", id)
	}
	return attempt.RetryValue(ctx, func() (*ledger.Entry, error) { return r.Host.Backend.Child(ctx, &r.Claim.Entry.Record, id) })
}

func (r *requests) eachChild(ctx context.Context, ids []string, visit func(*ledger.Entry) error) error {
	for i, id := range ids {
		if (i+1)%readsPerUse == 0 {
			if err := r.limiter.Wait(ctx); err != nil {
				return err
			}
		}
		child, err := r.child(ctx, id)
		if err == nil {
			err = visit(child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endedChild is one line of the answer to a wait. The helper takes the first "state" in it for the child's.
type endedChild struct {
	ID      string          `json:"id"`
	State   schemas.State   `json:"state"`
	Result  json.RawMessage `json:"result"`
	Message string          `json:"message,omitempty"`
}

func (r *requests) waitForChildren(ctx context.Context, w io.Writer, id proto.RequestID, request proto.Request) error {
	ids := strings.FieldsFunc(string(request.Data), func(c rune) bool { return c <= ' ' })
	if len(ids) == 0 || len(ids) > schemas.MaxNeeds {
		return fmt.Errorf("a wait takes from 1 to %d ids", schemas.MaxNeeds)
	}
	var wait ledger.Wait
	err := r.eachChild(ctx, ids, func(child *ledger.Entry) error {
		if !child.State.Final() {
			wait.Tasks = append(wait.Tasks, child.ID)
		}
		return nil
	})
	if err == nil && wait.Tasks != nil {
		err = r.await(ctx, id, wait, func(w ledger.Wait) (ledger.Wait, bool, error) {
			return r.Host.Backend.Ledger.Remaining(ctx, &r.Claim.Entry.Record, w, r.Began) // it has no time limit
		})
	}
	if err != nil {
		return err
	}
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	return r.eachChild(ctx, ids, func(child *ledger.Entry) error {
		child, err := r.whole(ctx, child)
		if err != nil {
			return err
		}
		return lines.Encode(endedChild{child.ID, child.State, child.Result, child.Message})
	})
}
