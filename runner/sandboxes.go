package runner

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/sandbox"
)

// acceptSandboxes answers servers' placements and masked reads until stop has
// returned. The sandboxes that it starts end with ctx.
func (r *Runner) acceptSandboxes(ctx context.Context) (stop func() error, err error) {
	stopReads, err := r.serveMaskedReads()
	if err != nil {
		return nil, err
	}
	var mu sync.RWMutex // no sandbox may start once the drain is being waited for
	accepting := true
	unsubscribe, err := r.backend.Queue.OnPlace(r.cfg.Name, func(p queue.Placement) queue.Answer {
		mu.RLock()
		defer mu.RUnlock()
		if !accepting {
			return queue.Full
		}
		return r.place(ctx, p)
	})
	if err != nil {
		return nil, errors.Join(err, stopReads())
	}
	return func() error {
		mu.Lock()
		defer mu.Unlock()
		accepting = false
		return errors.Join(unsubscribe(), stopReads())
	}, nil
}

func (r *Runner) place(ctx context.Context, p queue.Placement) queue.Answer {
	// Servers that race to wake one sandbox must not be told "full" because of that sandbox's own reservation.
	if _, busy := r.placing.LoadOrStore(p.Ticket, true); busy {
		return queue.Later
	}
	defer r.placing.Delete(p.Ticket)
	// Nor because of another's, while that may yet be claimed elsewhere.
	undecided := r.placements.Add(1) > 1
	defer r.placements.Add(-1)
	hasSlept := p.Ticket.Round > 0 // perhaps to make room for another, so it is owed the same
	room := r.capacity.reserveSandbox(p.Memory, min(p.MaxMemory, r.capacity.perVM), hasSlept && r.residents != nil)
	if room == nil && (undecided || r.placements.Load() > 1) {
		return queue.Later
	} else if room == nil {
		return queue.Full
	}
	asked := time.Now()
	claim, err := r.claim(ctx, p.Ticket, ledger.Claimant{Memory: p.Memory})
	if err != nil {
		room.Release()
		if errors.Is(err, ledger.ErrCapped) {
			return queue.Capped
		}
		return queue.Later
	}
	r.launch(room, func() {
		if err := r.hostSandbox(ctx, claim, asked, room, p.Traceparent); err != nil && !errors.Is(err, ledger.ErrFenced) {
			r.log.Warn("the sandbox will count as lost", "sandbox", claim.Entry.VM.ID, "error", err)
		}
	})
	return queue.Yes
}

func (r *Runner) hostSandbox(ctx context.Context, claim *ledger.Claim, asked time.Time, room *reservation, traceparent string) error {
	a, untrack := r.begin(claim, asked, room)
	defer untrack()
	a.Steps.StartedBy(traceparent)
	box := sandbox.New(a)
	defer r.register(box)()
	if r.residents != nil {
		defer r.residents.add(box, room)()
	}
	gone := make(chan struct{})
	unsubscribe, err := r.backend.Queue.OnSandboxCall(claim.Entry.Token, func(verb queue.Verb) queue.Answer {
		switch {
		case verb == queue.Await:
			select {
			case <-box.Ready():
				return queue.Yes
			case <-gone:
			case <-time.After(time.Second):
			}
			return queue.Later
		case verb == queue.Drop:
			box.Fence()
			<-gone
		case verb == queue.Sleep && box.Sleep():
			return queue.Later
		case verb == queue.Sleep:
			return queue.Full
		case verb == queue.Reload && box.Reload():
			return queue.Reloaded
		case verb == queue.Reload, !box.Touch():
			return queue.Later
		}
		return queue.Yes
	})
	if err != nil {
		return err
	}
	stopForks, err := r.backend.Queue.OnFork(claim.Entry.Token, box.Fork)
	if err == nil {
		err = errors.Join(box.Run(ctx), stopForks())
	}
	close(gone)
	return errors.Join(err, unsubscribe())
}

// register lets calls find a sandbox, until unregister is called.
func (r *Runner) register(box *sandbox.Sandbox) (unregister func()) {
	id := box.Spec.ID
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sandboxes[id] = append(r.sandboxes[id], box)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.sandboxes[id] = slices.DeleteFunc(r.sandboxes[id], func(other *sandbox.Sandbox) bool { return other == box }); len(r.sandboxes[id]) == 0 {
			delete(r.sandboxes, id)
		}
	}
}

func (r *Runner) sandboxesNamed(id string) []*sandbox.Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sandboxes[id])
}

// Handler serves the calls that servers pass on to this runner's sandboxes, and its metrics.
func (r *Runner) Handler(tokens *api.Tokens) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", r.backend.Telemetry.Metrics())
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	call := func(w http.ResponseWriter, req *http.Request) {
		owner, restricted := api.OwnerOf(req.Context())
		r.serve(w, req, req.PathValue("id"), func(box *sandbox.Sandbox) bool { return !restricted || owner == box.Spec.Owner })
	}
	mux.HandleFunc("/v1/sandboxes/{id}/", call)
	mux.HandleFunc("POST /v1/sandboxes/{id}/exec", func(w http.ResponseWriter, req *http.Request) {
		ctx, end := r.backend.Telemetry.Sandbox(req.Context(), "exec", req.PathValue("id"))
		defer end()
		call(w, req.WithContext(ctx))
	})
	guarded := api.Guard(tokens, telemetry.Continued(mux))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if visit, isVisit := api.VisitOf(req); isVisit { // which has no token, and is vouched for by the server that has let it in
			r.serve(w, req, visit.Sandbox, func(box *sandbox.Sandbox) bool { return visit.SignedBy(box.Claim.Entry.Sandbox.Key) })
		} else {
			guarded.ServeHTTP(w, req)
		}
	})
}

func (r *Runner) serve(w http.ResponseWriter, req *http.Request, id string, mayUse func(*sandbox.Sandbox) bool) {
	for _, box := range r.sandboxesNamed(id) {
		if mayUse(box) && box.Serve(w, req) {
			return
		}
	}
	api.TurnAway(w, "sandbox %q is not open on runner %s; call again", id, r.cfg.Name)
}
