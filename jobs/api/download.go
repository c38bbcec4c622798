package api

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"sync/atomic"
)

// serveFile answers with a file's bytes, or the ranges of it that were asked for.
func (s *server) serveFile(w http.ResponseWriter, r *http.Request, info fs.FileInfo, content io.ReadSeeker) {
	Attach(w, info.Name())
	w.Header().Set("Content-Type", bytesType) // never guessed, or a guest could serve a page
	w.Header().Set("Rekindle-File-Mode", octal(info))
	source, reply := &watchedReader{ReadSeeker: content}, &heldHeader{ResponseWriter: w}
	http.ServeContent(reply, r, "", info.ModTime(), source)

	var p *Problem
	switch err := source.err.Load(); {
	case err != nil:
		p = s.explain(r.Context(), *err)
	case reply.status >= http.StatusBadRequest:
		p = Problemf(reply.status, "the request's range or condition does not fit %q, which has %d bytes", info.Name(), info.Size())
	default:
		reply.release()
		return
	}
	if reply.sent {
		panic(http.ErrAbortHandler)
	}
	w.Header().Del("Content-Length")
	p.Write(w)
}

// heldHeader keeps ServeContent's status back until a good byte follows, and
// drops its plain-text errors, so that either kind of failure can be a problem.
type heldHeader struct {
	http.ResponseWriter
	status int
	sent   bool
}

func (h *heldHeader) WriteHeader(status int) { h.status = status }

func (h *heldHeader) Write(p []byte) (int, error) {
	if h.status >= http.StatusBadRequest {
		return len(p), nil
	}
	h.release()
	return h.ResponseWriter.Write(p)
}

func (h *heldHeader) release() {
	if !h.sent {
		h.sent = true
		h.ResponseWriter.WriteHeader(h.status)
	}
}

// watchedReader keeps the read error that ServeContent ignores.
type watchedReader struct {
	io.ReadSeeker
	err atomic.Pointer[error] // several ranges are read by another goroutine
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.ReadSeeker.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err.Store(&err)
	}
	return n, err
}
