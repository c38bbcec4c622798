package object

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// Concurrency is how many calls to the store one operation has in flight.
	Concurrency = 4
	// cleanupTimeout bounds the clean-up after a failure, which outlives its
	// caller's context. What it misses is left to garbage collection.
	cleanupTimeout = 30 * time.Second
)

// Upload writes objects in the background, a few at a time. It is for one
// goroutine, which must end it with Wait or Abort.
type Upload struct {
	ctx    context.Context
	store  Store
	group  *errgroup.Group
	failed context.Context
	names  []string
}

// NewUpload starts an upload to store.
func NewUpload(ctx context.Context, store Store) *Upload {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(Concurrency)
	return &Upload{ctx: ctx, store: store, group: group, failed: failed}
}

// Put starts to write data, which the caller must not change afterwards. Its
// error is that of an earlier Put.
func (u *Upload) Put(name string, data []byte) error {
	if err := context.Cause(u.failed); err != nil {
		return err
	}
	u.names = append(u.names, name)
	// One failure does not cancel the rest: a cancelled write could land after Abort has deleted it.
	u.group.Go(func() error { return Write(u.ctx, u.store, name, data) })
	return nil
}

// Wait returns once everything is stored. Nothing may be put afterwards.
func (u *Upload) Wait() error { return u.group.Wait() }

// Names lists every object that the upload may have left in the store.
func (u *Upload) Names() []string { return u.names }

// Adopt makes Abort delete these objects too, ahead of the upload's own.
func (u *Upload) Adopt(names ...string) { u.names = slices.Concat(names, u.names) }

// Abort deletes what was stored, and returns cause joined with any failure to do so.
func (u *Upload) Abort(cause error) error {
	_ = u.Wait() // cause is the failure that matters
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), cleanupTimeout)
	defer cancel()
	if err := Delete(ctx, u.store, u.names); err != nil {
		return errors.Join(cause, fmt.Errorf("clean up: %w", err))
	}
	u.names = nil
	return cause
}

// Download reads numbered parts as one stream, and fetches them ahead of its caller.
type Download struct {
	ctx          context.Context
	cancel       context.CancelFunc
	fetch        func(ctx context.Context, i int) ([]byte, error)
	count, ahead int

	running sync.WaitGroup
	started int
	queue   []<-chan part
	current part
}

type part struct {
	data []byte
	err  error
}

// NewDownload returns the parts 0 to count-1, end to end. Besides the part that
// is being read, it fetches up to ahead more. The caller must call Stop.
func NewDownload(ctx context.Context, count, ahead int, fetch func(ctx context.Context, i int) ([]byte, error)) *Download {
	ctx, cancel := context.WithCancel(ctx)
	return &Download{ctx: ctx, cancel: cancel, fetch: fetch, count: count, ahead: ahead}
}

func (d *Download) Read(p []byte) (int, error) {
	for len(d.current.data) == 0 && d.current.err == nil {
		for ; d.started < d.count && len(d.queue) <= d.ahead; d.started++ {
			d.queue = append(d.queue, d.start(d.started))
		}
		if len(d.queue) == 0 {
			return 0, io.EOF
		}
		d.current, d.queue = <-d.queue[0], d.queue[1:]
	}
	if d.current.err != nil {
		return 0, d.current.err
	}
	n := copy(p, d.current.data)
	d.current.data = d.current.data[n:]
	return n, nil
}

func (d *Download) start(i int) <-chan part {
	result := make(chan part, 1)
	d.running.Go(func() {
		data, err := d.fetch(d.ctx, i)
		result <- part{data, err}
	})
	return result
}

// Close is Stop, for an [io.ReadCloser].
func (d *Download) Close() error {
	d.Stop()
	return nil
}

// Stop cancels the fetches in flight, and waits for them to return.
func (d *Download) Stop() {
	d.cancel()
	d.running.Wait()
}
