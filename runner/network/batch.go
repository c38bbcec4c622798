package network

import (
	"io"
	"sync"
	"time"
)

const (
	// A batch of at least minBulk bytes is taken for part of a download, and waits up to
	// maxBatchWait to be filled. A smaller one, as of a streamed reply, never waits.
	minBulk      = 8 << 10
	maxBatchWait = time.Millisecond
)

// batchWriter joins writes into batches of about largeCopy bytes. TLS writes 16 KiB
// at a time, and each packet costs a guest about the same whatever its size.
type batchWriter struct {
	dst io.Writer

	mu             sync.Mutex
	changed        *sync.Cond
	pending, spare []byte
	draining       bool
	err            error
	// filled is signalled when pending comes to be full.
	filled chan struct{}
}

func newBatchWriter(dst io.Writer) *batchWriter {
	w := &batchWriter{dst: dst, filled: make(chan struct{}, 1)}
	w.changed = sync.NewCond(&w.mu)
	return w
}

// Write returns the error of an earlier one.
func (w *batchWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.draining && len(w.pending) >= largeCopy {
		w.changed.Wait()
	}
	if w.err != nil {
		return 0, w.err
	}
	if w.pending = append(w.pending, p...); len(w.pending) >= largeCopy {
		select {
		case w.filled <- struct{}{}:
		default:
		}
	}
	if !w.draining {
		w.draining = true
		go w.drain()
	}
	return len(p), nil
}

func (w *batchWriter) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) > 0 && w.err == nil {
		if len(w.pending) >= minBulk {
			w.mu.Unlock()
			select {
			case <-w.filled:
			case <-time.After(maxBatchWait):
			}
			w.mu.Lock()
		}
		select {
		case <-w.filled: // that was about this batch, and must not hurry the next
		default:
		}
		batch := w.pending
		w.pending = w.spare[:0]
		w.changed.Broadcast()
		w.mu.Unlock()
		_, err := w.dst.Write(batch)
		w.mu.Lock()
		w.spare, w.err = batch, err
	}
	w.draining = false
	w.changed.Broadcast()
}

// wait returns once all has been written, or has failed.
func (w *batchWriter) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.draining {
		w.changed.Wait()
	}
}
