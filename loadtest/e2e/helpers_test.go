package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func busybox(t *testing.T) string { return "oci:" + imagetest.Layout(t, rig.Busybox(t)) }

func status(t *testing.T, d *rig.Daemon, id string) schemas.Status {
	t.Helper()
	s, err := d.Client(t).Status(rig.Context(t), id)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func outcomes(s schemas.Status) string {
	var words []string
	for _, a := range s.Attempts {
		words = append(words, string(a.Outcome))
	}
	return strings.Join(words, " ")
}

// subscribe is a plain NATS subscriber, which knows nothing of JetStream.
func subscribe(t *testing.T, d *rig.Daemon, subject string) (*nats.Conn, *nats.Subscription) {
	t.Helper()
	conn, err := nats.Connect(d.NATSURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	sub, err := conn.SubscribeSync(subject)
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn, sub
}

func nextEvent(t *testing.T, sub *nats.Subscription) (e schemas.Event) {
	t.Helper()
	msg, err := sub.NextMsg(rig.Timeout)
	if err == nil {
		err = json.Unmarshal(msg.Data, &e)
	}
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// call is a plain HTTP request.
func call(t *testing.T, method, url, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(rig.Context(t), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(text)
}
