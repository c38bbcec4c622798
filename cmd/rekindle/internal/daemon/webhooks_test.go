package daemon

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/webhook"
)

func TestWebhooksObeyAllowNet(t *testing.T) {
	var dials atomic.Int32
	receiver := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	receiver.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dials.Add(1)
		}
	}
	receiver.Start()
	defer receiver.Close()
	address := receiver.Listener.Addr().String()
	send := func(m webhook.Message, allowNet ...string) string {
		var d Daemon
		d.cfg.Runner.AllowNet = allowNet
		if err := d.prepareWebhooks(); err != nil {
			t.Fatal(err)
		}
		return m.Send(t.Context(), d.cfg.Upkeep.Webhooks, nil).Error
	}
	plain, guests := webhook.Message{URL: receiver.URL}, webhook.Message{URL: receiver.URL, PublicOnly: true}
	named := webhook.Message{URL: strings.Replace(receiver.URL, "127.0.0.1", "localhost", 1)}
	for _, why := range []string{send(plain), send(named), send(plain, "127.0.0.1:1"), send(guests, address)} {
		if !strings.HasPrefix(why, "not allowed: ") || strings.Contains(why, "runner") || dials.Load() != 0 {
			t.Errorf("%q, after %d connections", why, dials.Load())
		}
	}
	if why := send(plain, address); why != "" || dials.Load() != 1 {
		t.Errorf("allowed: %q, after %d connections", why, dials.Load())
	}
}
