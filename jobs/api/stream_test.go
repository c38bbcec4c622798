package api

import (
	"io"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestQuietEventStreamIsKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		err := writeEvents(&stream{w: w, live: true}, func(yield func(schemas.Event, error) bool) {
			time.Sleep(2*keepAliveInterval + time.Second)
			yield(schemas.Event{}, io.ErrClosedPipe)
		})
		time.Sleep(time.Hour) // nothing may be written once the handler has returned
		if got := w.Body.String(); got != ": keep-alive\n\n: keep-alive\n\n" || !w.Flushed || err == nil {
			t.Errorf("wrote %q, flushed: %t, error: %v", got, w.Flushed, err)
		}
	})
}
