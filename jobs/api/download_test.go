package api

import (
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rekindle-vm/rekindle/checkpoint"
)

// vanishing is a file whose checkpoint is dropped once so many bytes have been read.
type vanishing struct{ after int64 }

func (v vanishing) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= v.after {
		return 0, checkpoint.ErrNotFound
	}
	return len(p), nil
}

func TestVanishedContentsNeverPassForAFile(t *testing.T) {
	const size = 1 << 20
	info, err := fs.Stat(fstest.MapFS{"f": {Data: make([]byte, size)}}, "f")
	if err != nil {
		t.Fatal(err)
	}
	serve := func(after int64) (w *httptest.ResponseRecorder, aborted bool) {
		defer func() { aborted = recover() == http.ErrAbortHandler }() //nolint:errorlint // a panic value is never wrapped
		w = httptest.NewRecorder()
		(&server{}).serveFile(w, httptest.NewRequest(http.MethodGet, "/", nil), info, io.NewSectionReader(vanishing{after}, 0, size))
		return w, false
	}
	if w, aborted := serve(0); aborted || w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "newer checkpoint") {
		t.Errorf("before the first byte: status %d, body %q, aborted: %t", w.Code, w.Body, aborted)
	}
	if _, aborted := serve(size / 2); !aborted {
		t.Error("half a file was sent as if it were whole")
	}
}
