package api

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"
)

// stream is an answer of unknown length. Until its first byte it can still
// become a problem. After that, a failure cuts the connection, so that a
// caller never takes part of an answer for the whole.
type stream struct {
	mu      sync.Mutex // keep-alives come from another goroutine
	w       http.ResponseWriter
	live    bool // every write is sent at once
	started bool
}

// serveStream answers with what produce writes.
func (s *server) serveStream(w http.ResponseWriter, r *http.Request, contentType string, produce func(*stream) error) {
	w.Header().Set("Content-Type", contentType)
	if r.Method == http.MethodHead {
		return
	}
	out := &stream{w: w}
	err := cmp.Or(produce(out), r.Context().Err())
	if err == nil {
		return
	}
	p := s.explain(r.Context(), err)
	if out.started {
		panic(http.ErrAbortHandler)
	}
	p.Write(w)
}

// goLive sends the header now, and all later writes without delay.
func (s *stream) goLive() error {
	s.w.Header().Set("X-Accel-Buffering", "no") // nor may nginx hold them back
	s.live = true
	_, err := s.Write(nil)
	return err
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	n, err := s.w.Write(p)
	if err == nil && s.live {
		err = http.NewResponseController(s.w).Flush()
	}
	return n, err
}

// keepAlive writes filler at each interval until stop is called.
func (s *stream) keepAlive(interval time.Duration, filler string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				_, _ = s.Write([]byte(filler)) // a dead connection ends the request's context
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}
