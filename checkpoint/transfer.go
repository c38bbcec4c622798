package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"
)

// upload compresses and stores objects in the background, a few at a time.
type upload struct {
	ctx    context.Context
	store  Store
	group  *errgroup.Group
	failed context.Context
	names  []string // every object it may have stored
}

func newUpload(ctx context.Context, store Store) *upload {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	return &upload{ctx: ctx, store: store, group: group, failed: failed}
}

// put takes over data. Its error is that of an earlier put.
func (u *upload) put(name string, data []byte) error {
	if err := context.Cause(u.failed); err != nil {
		return err
	}
	u.names = append(u.names, name)
	// One failure does not cancel the rest: a cancelled write could land after abort has deleted it.
	u.group.Go(func() error { return putObject(u.ctx, u.store, name, data) })
	return nil
}

// wait returns once all is stored. Nothing may be put afterwards.
func (u *upload) wait() error { return u.group.Wait() }

// abort deletes what was stored, and returns cause with any failure to do so.
func (u *upload) abort(cause error) error {
	_ = u.wait() // cause is the failure that matters
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), cleanupTimeout)
	defer cancel()
	if err := deleteAll(ctx, u.store, u.names); err != nil {
		return errors.Join(cause, fmt.Errorf("clean up: %w", err))
	}
	u.names = nil
	return cause
}

// download reads the parts that fetch returns, in order, and fetches a few ahead.
type download struct {
	start   func(i int) <-chan fetched
	stop    func()
	ahead   int
	count   int
	started int
	queue   []<-chan fetched
	current fetched
}

type fetched struct {
	data []byte
	err  error
}

func newDownload(ctx context.Context, count, ahead int, fetch func(ctx context.Context, i int) ([]byte, error)) *download {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	return &download{
		ahead: ahead,
		count: count,
		start: func(i int) <-chan fetched {
			result := make(chan fetched, 1)
			running.Go(func() {
				data, err := fetch(ctx, i)
				result <- fetched{data, err}
			})
			return result
		},
		stop: func() {
			cancel()
			running.Wait()
		},
	}
}

func (d *download) Read(p []byte) (int, error) {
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
