package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxForks bounds those of one request.
const maxForks = 100

// lifecycleRequest is the body of every call in this file.
type lifecycleRequest struct {
	Timeout            *timeout
	Memory             *bool
	Count              *int
	CPUCount, MemoryMB int32
}

func (c call) kill() error {
	return c.noContent(c.service.RemoveSandbox(c.ctx, c.r.PathValue("id")))
}

// connect wakes a sandbox, and never shortens its run. One that was not made by an SDK gets no timer.
func (c call) connect(box *ledger.Entry) error {
	in, err := read[lifecycleRequest](c)
	if err != nil {
		return err
	} else if resizes(box, int(in.CPUCount), schemas.Size(in.MemoryMB)*schemas.MiB) {
		return unsupported(noResize)
	}
	if action := pauseAction(in.Memory); action == ledger.PauseFiles && stateOf(box) == paused {
		box, err = c.endRun(box, action)
	}
	if err == nil && box.Sandbox.Timer.Action != "" {
		box, err = c.service.SetTimer(c.ctx, box, func(t *ledger.Timer, now time.Time) {
			if t.Term = in.Timeout.or(defaultTimeout); !t.End.IsZero() && t.End.Before(now.Add(t.Term)) {
				t.End = now.Add(t.Term)
			}
		})
	}
	if err == nil {
		box, err = c.service.Start(c.ctx, box)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, c.describeWithTokens(box))
}

func (c call) setTimeout(box *ledger.Entry) error {
	in, err := read[lifecycleRequest](c)
	if err != nil {
		return err
	} else if box.Paused() {
		return api.Problemf(http.StatusConflict, "sandbox %q is paused: connect to it, with the timeout", box.VM.ID)
	}
	_, err = c.service.SetTimer(c.ctx, box, func(t *ledger.Timer, now time.Time) {
		t.Term, t.Action, t.Once = in.Timeout.or(defaultTimeout), cmp.Or(t.Action, ledger.Pause), ""
		t.End = now.Add(t.Term)
	})
	return c.noContent(err)
}

func (c call) pause(box *ledger.Entry) error {
	in, err := read[lifecycleRequest](c)
	if err != nil {
		return err
	} else if stateOf(box) == paused {
		return api.Problemf(http.StatusConflict, "sandbox %q is paused already", box.VM.ID)
	}
	_, err = c.endRun(box, pauseAction(in.Memory))
	return c.noContent(err)
}

// endRun goes by the timer, so that any server finishes what this one begins.
func (c call) endRun(box *ledger.Entry, action ledger.Action) (*ledger.Entry, error) {
	return c.service.SetTimer(c.ctx, box, func(t *ledger.Timer, now time.Time) { t.End, t.Once = now, action })
}

type forkResult struct {
	Sandbox *sandbox `json:"sandbox,omitempty"`
	Error   *failure `json:"error,omitempty"`
}

func (c call) fork(parent *ledger.Entry) error {
	in, err := read[lifecycleRequest](c)
	count := *cmp.Or(in.Count, new(1))
	if err != nil {
		return err
	} else if count < 1 || count > maxForks {
		return invalidf("count: %d is not from 1 to %d", count, maxForks)
	}
	extras := ledger.Fork{}.Of(parent).Extras
	extras.Timer.Term, extras.Timer.Action = in.Timeout.or(defaultTimeout), cmp.Or(extras.Timer.Action, ledger.Delete)
	copies, err := c.service.Fork(c.ctx, parent, slices.Repeat([]ledger.Fork{{Extras: &extras}}, count)...)
	if err != nil {
		return err
	}
	results := make([]forkResult, count)
	var starts sync.WaitGroup
	for i, box := range copies {
		starts.Go(func() {
			if box, err := c.service.Start(c.ctx, box); err != nil {
				results[i].Error = c.failureOf(c.ctx, err)
			} else {
				results[i].Sandbox = new(c.describeWithTokens(box))
			}
		})
	}
	starts.Wait()
	return c.answer(http.StatusCreated, results)
}

// metrics are those of the present run, which its runner keeps.
func (c call) metrics(box *ledger.Entry) (err error) {
	if box.Sandbox.Address == "" || box.Paused() {
		return c.answer(http.StatusOK, []any{})
	}
	r := c.r.Clone(c.ctx)
	r.URL.Path, r.URL.RawPath = "/metrics", ""
	c.server.Forward(c.w, r, box, schemas.E2BPort, func(refusal error) { err = refusal })
	return err
}
