package task

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/internal/lock"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// storeRate bounds how often in a second one task's requests may use the stores.
	storeRate = 50
	// listRate bounds how often in a second its guest is asked for them.
	listRate = 200
)

// requests serves what a task's program asks of its runner. It keeps nothing that
// a snapshot would need: the guest lists a request until it has the whole answer.
type requests struct {
	*attempt.Attempt
	stall   *stallTimer
	limiter *rate.Limiter
	// These bound the memory that the guest can make the runner hold.
	reading, fetching lock.Lock
	transfers         chan struct{}
	// began gets a value when a wait begins.
	began chan struct{}

	mu    sync.Mutex
	list  proto.Requests
	waits map[proto.RequestID]ledger.Wait
}

func newRequests(a *attempt.Attempt, stall *stallTimer) *requests {
	return &requests{
		Attempt: a, stall: stall, limiter: rate.NewLimiter(storeRate, 2*storeRate), reading: lock.New(), fetching: lock.New(),
		transfers: make(chan struct{}, proto.MaxTransfers), began: make(chan struct{}, 1), waits: map[proto.RequestID]ledger.Wait{},
	}
}

// serve returns once running has ended, or the guest can make no request.
func (r *requests) serve(ctx, running context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	running, stop := context.WithCancel(running)
	defer stop()
	cancels := map[proto.RequestID]context.CancelFunc{}
	for pace := rate.NewLimiter(listRate, listRate); pace.Wait(running) == nil; {
		list, err := r.VM.Requests(running, r.list.Version)
		if err != nil {
			return
		}
		r.mu.Lock()
		r.list = list
		r.mu.Unlock()
		for id, cancel := range cancels {
			if !slices.Contains(list.IDs, id) {
				cancel()
				delete(cancels, id)
			}
		}
		for _, id := range list.IDs {
			if cancels[id] == nil {
				pending, cancel := context.WithCancel(running)
				cancels[id] = cancel
				workers.Go(func() { r.serveOne(ctx, pending, id) })
			}
		}
	}
}

// serveOne has nobody to tell of a failure to read or to answer, which means that the caller has gone.
func (r *requests) serveOne(ctx, pending context.Context, id proto.RequestID) {
	defer r.stall.hold()()
	request, release, err := r.read(pending, id)
	if err != nil {
		return
	}
	defer release()
	_ = r.VM.Answer(pending, id, request.Answered, func(w io.Writer) error {
		switch request.Verb {
		case proto.Spawn:
			return r.spawn(ctx, pending, w, request)
		case proto.Fetch:
			return r.fetch(pending, w, request)
		case proto.Wait:
			return r.waitForChildren(pending, w, id, request)
		case proto.Receive:
			return r.receive(pending, w, id, request)
		case proto.Sleep:
			return r.sleep(pending, id, request)
		}
		return errors.New("the runner is too old for this call")
	})
}

func (r *requests) read(ctx context.Context, id proto.RequestID) (request proto.Request, release func(), _ error) {
	unlock, err := r.reading.Hold(ctx)
	if err != nil {
		return request, nil, err
	}
	defer unlock()
	if err := r.limiter.Wait(ctx); err != nil {
		return request, nil, err
	}
	if request, err = r.VM.Request(ctx, id); err != nil || request.Verb.Waits() {
		return request, func() {}, err
	}
	select {
	case r.transfers <- struct{}{}:
		return request, func() { <-r.transfers }, nil
	case <-ctx.Done():
		return request, nil, ctx.Err()
	}
}

// pendingWaits returns what the program waits for, and the version of the guest's list. With only, that has nothing else.
func (r *requests) pendingWaits() (waits []ledger.Wait, version uint64, only bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := slices.Sorted(maps.Keys(r.waits))
	for _, id := range ids {
		// This keeps the record small. A wait for fewer children ends early at worst, and is then made again.
		w := r.waits[id]
		w.Tasks = w.Tasks[:min(len(w.Tasks), schemas.MaxNeeds/len(ids))]
		waits = append(waits, w)
	}
	return waits, r.list.Version, len(ids) > 0 && slices.Equal(ids, r.list.IDs)
}

// takenSignals asks the guest how many signals the program has had, for a checkpoint.
func (r *requests) takenSignals(ctx context.Context) (map[string]int, error) {
	list, err := r.VM.Requests(ctx, 0)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	return list.Taken, err
}
