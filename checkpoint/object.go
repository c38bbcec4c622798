package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

const (
	// chunkSize is the most file data in one object. Even when that does not
	// compress, the object stays well under MaxObject.
	chunkSize = 768 << 10
	// maxDecoded bounds what any object may expand to.
	maxDecoded = 1 << 20
	// transfers is how many calls to the store one operation has under way.
	transfers = 4
	// cleanupTimeout bounds the clean-up after a failure, which outlives its
	// caller's context. What it misses is left to the sweeps.
	cleanupTimeout = 30 * time.Second
)

// The whole process shares one encoder and one decoder, so the memory for
// compression does not grow with the number of tasks.
var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithWindowSize(maxDecoded), zstd.WithZeroFrames(true), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 8)))
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxDecoded))
	})
)

// putObject stores data as one zstd frame, with its checksum.
func putObject(ctx context.Context, store Store, name string, data []byte) error {
	if len(data) > maxDecoded {
		return fmt.Errorf("store %s: %d bytes could not be read back", name, len(data))
	}
	enc, err := encoder()
	if err != nil {
		return err
	}
	return store.Put(ctx, name, enc.EncodeAll(data, make([]byte, 0, enc.MaxEncodedSize(len(data)))))
}

func getObject(ctx context.Context, store Store, name string) ([]byte, error) {
	dec, err := decoder()
	if err != nil {
		return nil, err
	}
	frame, err := store.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	data, err := dec.DecodeAll(frame, nil)
	if err != nil {
		return nil, corrupt(name, err)
	}
	return data, nil
}

var errChecksum = errors.New("checksum mismatch")

func corrupt(name string, cause error) error {
	return fmt.Errorf("object %s is corrupt: %w", name, cause)
}

// nonce returns a token that is not returned again.
func nonce() string { return rand.Text()[:12] }

// deleteAll deletes the named objects, and stops at the first failure.
func deleteAll(ctx context.Context, store Store, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, name := range names {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return store.Delete(ctx, name)
		})
	}
	return group.Wait()
}

func listAll(ctx context.Context, store Store, prefix string) ([]string, error) {
	var names []string
	for name, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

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
