package webhook_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/webhook"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestTenTriesInThreeDays(t *testing.T) {
	var tries []schemas.DeliveryTry
	start := time.Unix(0, 0)
	for state, next := schemas.DeliveryPending, start; state == schemas.DeliveryPending; state, next = webhook.After(tries) {
		tries = append(tries, schemas.DeliveryTry{Time: next, Error: "no"})
	}
	if span := tries[len(tries)-1].Time.Sub(start); len(tries) != 10 || span.Round(24*time.Hour) != 72*time.Hour {
		t.Errorf("%d tries in %v", len(tries), span)
	}
}

func TestReplies(t *testing.T) {
	for reply, want := range map[string]struct {
		state schemas.DeliveryState
		error string
	}{
		"HTTP/1.1 204 private\r\n\r\n":                             {schemas.DeliveryDelivered, ""},
		"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\nunsent": {schemas.DeliveryDelivered, ""},
		"HTTP/1.1 307 private\r\nLocation: /other\r\n\r\n":         {schemas.DeliveryPending, "redirects are not followed"},
		"HTTP/1.1 500 private\r\n\r\nprivate":                      {schemas.DeliveryPending, "the receiver did not accept it"},
		"HTTP/1.1 410 private\r\n\r\n":                             {schemas.DeliveryFailed, "the receiver did not accept it"},
		"private banner\r\n":                                       {schemas.DeliveryPending, "no valid reply"},
	} {
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = conn.Write([]byte(reply)) // a failure shows in the try
				t.Cleanup(func() { _ = conn.Close() })
			}
		}))
		try := webhook.Message{URL: receiver.URL}.Send(t.Context(), func(bool) http.RoundTripper { return receiver.Client().Transport }, nil)
		if state, _ := webhook.After([]schemas.DeliveryTry{try}); state != want.state || try.Error != want.error {
			t.Errorf("%q: %s after %+v", reply, state, try)
		}
		receiver.Close()
	}
}
