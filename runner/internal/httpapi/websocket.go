package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// maxMessage bounds a message from a client.
	maxMessage = 1 << 20
	// pingInterval is well below the minute after which proxies tend to cut a quiet connection.
	pingInterval = 15 * time.Second
	// closeBase plus an HTTP status is the code that closes a WebSocket for a fault.
	closeBase = 4000
)

func needsUpgrade(r *http.Request) error {
	if r.Header.Get("Upgrade") == "" {
		return api.Problemf(http.StatusUpgradeRequired, "this route is a WebSocket")
	}
	return nil
}

// upgrade returns nil if it has refused the request itself. It calls left if a
// ping finds the client gone, which no read can while the guest takes no input.
func upgrade(w http.ResponseWriter, r *http.Request, left func()) *websocket.Conn {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil
	}
	conn.SetReadLimit(maxMessage)
	go func() {
		// WebSocket's own ping has a deadline, which a slow reader would miss.
		ping := func() error {
			return wsjson.Write(context.Background(), conn, schemas.Control{Type: schemas.ControlPing})
		}
		for {
			select {
			case <-r.Context().Done():
				return
			case <-time.After(pingInterval):
			}
			if ping() != nil {
				left()
				return
			}
		}
	}()
	return conn
}

// hangUp closes a WebSocket, and gives the reason if that is a fault.
func (h *Handler) hangUp(ctx context.Context, conn *websocket.Conn, fault error) {
	const maxReason = 120
	if fault == nil {
		_ = conn.Close(websocket.StatusNormalClosure, "")
		return
	}
	p := h.Explain(ctx, fault)
	_ = conn.Close(websocket.StatusCode(closeBase+p.Status), proto.Truncate(p.Detail, maxReason))
}
