// Package silence ends the requests to a server that has fallen silent, and no others.
//
// A frozen server's kernel still accepts connections and acknowledges packets, and a
// healthy one may say nothing for hours while a command runs. So no timeout can tell
// them apart. Instead, while a request is quiet, the server is asked for its health.
package silence

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quiet is how long a request may be idle before its server is asked.
	quiet = 6 * time.Second
	// A server is asked twice, since this process may itself have been stopped during one try.
	probes, probeTimeout = 2, 7 * time.Second

	// Limit is about how long a silence lasts before it ends a request.
	Limit = quiet + probes*probeTimeout

	// KeepAliveHeader asks for a stream that is never quiet. One that is then ends whatever
	// the health check says, since behind a load balancer another server may answer that.
	KeepAliveHeader = "Rekindle-Keep-Alive"
)

// Err is what such a request, or the reading of its answer, fails with.
var Err = errors.New("it has been silent for " + Limit.String())

// Transport watches the requests that it passes on.
type Transport struct {
	Next http.RoundTripper
	// Health is the path of a route that answers at once. Any status will do.
	Health string

	// verdicts has the newest probe of each server, for all of its requests to share.
	verdicts sync.Map
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	w := &watch{transport: t, server: r.URL, neverQuiet: r.Header.Get(KeepAliveHeader) != "", began: time.Now()}
	w.ctx, w.end = context.WithCancelCause(context.Background())
	context.AfterFunc(w.ctx, func() { cancel(context.Cause(w.ctx)) })
	untie := context.AfterFunc(ctx, func() { w.end(nil) })
	go w.run()

	if r = r.WithContext(ctx); r.GetBody == nil && r.Body != nil && r.Body != http.NoBody {
		r.Body = upload{r.Body, w}
	}
	w.waiting.Store(true)
	resp, err := t.Next.RoundTrip(r)
	if w.stir(false); err != nil {
		w.end(nil)
		return nil, w.explain(err)
	}
	body := answer{resp.Body, w}
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded { // which outlives the request's context
		untie()
		context.AfterFunc(w.ctx, func() { _ = conn.Close() }) // it may be closed already
		resp.Body = connection{body, conn}
	} else {
		resp.Body = body
	}
	return resp, nil
}

// answers reports whether a server is anything but silent. One that refuses connections ends its requests itself.
func (t *Transport) answers(server *url.URL) bool {
	health := (&url.URL{Scheme: server.Scheme, Host: server.Host, Path: t.Health}).String()
	shared, asked := t.verdicts.LoadOrStore(health, &verdict{known: make(chan struct{})})
	v := shared.(*verdict)
	if asked {
		<-v.known
		return v.answers
	}
	defer close(v.known)
	for try := 0; try < probes && !v.answers; try++ {
		v.answers = !t.timesOut(health)
	}
	if v.answers {
		time.AfterFunc(quiet, func() { t.verdicts.Delete(health) })
	} else {
		t.verdicts.Delete(health)
	}
	return v.answers
}

type verdict struct {
	known   chan struct{}
	answers bool
}

func (t *Transport) timesOut(url string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	resp, err := t.Next.RoundTrip(r)
	if err != nil {
		return ctx.Err() != nil
	}
	_, _ = io.CopyN(io.Discard, resp.Body, 1<<10) // so that the connection is kept
	_ = resp.Body.Close()
	return false
}

// watch follows one request, until its answer is closed.
type watch struct {
	transport  *Transport
	server     *url.URL
	neverQuiet bool
	ctx        context.Context
	end        context.CancelCauseFunc

	began   time.Time
	stirred atomic.Int64 // when it last moved, as a time since began
	waiting atomic.Bool  // for the server, and not for a caller that is slow to read
}

func (w *watch) stir(waiting bool) {
	w.stirred.Store(int64(time.Since(w.began)))
	w.waiting.Store(waiting)
}

func (w *watch) idle() time.Duration { return time.Since(w.began) - time.Duration(w.stirred.Load()) }

func (w *watch) run() {
	for wait := quiet; ; {
		select {
		case <-w.ctx.Done():
			return
		case <-time.After(wait):
		}
		if wait = quiet - w.idle(); wait > 0 {
			continue
		}
		overdue := w.neverQuiet && w.waiting.Load() && w.idle() >= Limit
		if wait = quiet; overdue || !w.transport.answers(w.server) && w.idle() >= quiet {
			w.end(Err)
		}
	}
}

func (w *watch) explain(err error) error {
	if err != nil && errors.Is(context.Cause(w.ctx), Err) {
		return Err
	}
	return err
}

// upload is a request's body. As long as that is being taken, the server lives.
type upload struct {
	io.ReadCloser
	*watch
}

func (u upload) Read(p []byte) (int, error) {
	defer u.stir(true)
	return u.ReadCloser.Read(p)
}

type answer struct {
	io.ReadCloser
	*watch
}

func (a answer) Read(p []byte) (int, error) {
	n, err := a.read(p)
	if err != nil {
		a.end(nil)
	}
	return n, err
}

func (a answer) read(p []byte) (int, error) {
	a.stir(true)
	defer a.stir(false)
	n, err := a.ReadCloser.Read(p)
	return n, a.explain(err)
}

func (a answer) Close() error {
	defer a.end(nil)
	return a.ReadCloser.Close()
}

// connection is the answer to an upgrade, such as a WebSocket. A write is no sign of life, since a buffer may take it.
type connection struct {
	answer
	io.Writer
}

// Read leaves the other direction open when this one ends.
func (c connection) Read(p []byte) (int, error) { return c.read(p) }

// CloseWrite lets a proxy pass on the end of one direction.
func (c connection) CloseWrite() error {
	if half, ok := c.Writer.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return http.ErrNotSupported
}
