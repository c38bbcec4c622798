package network

import (
	"io"
	"sync"
)

// batchWriter joins what is written while an earlier write is under way, and never waits for more.
// TLS writes 16 KiB at a time, and each packet costs a guest about the same whatever its size.
type batchWriter struct {
	dst io.Writer

	mu             sync.Mutex
	changed        *sync.Cond
	pending, spare []byte
	draining       bool
	err            error
}

func newBatchWriter(dst io.Writer) *batchWriter {
	w := &batchWriter{dst: dst}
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
	if w.pending = append(w.pending, p...); !w.draining {
		w.draining = true
		go w.drain()
	}
	return len(p), nil
}

func (w *batchWriter) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) > 0 && w.err == nil {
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
