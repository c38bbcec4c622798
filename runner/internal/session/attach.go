package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/schemas"
)

func attach(w http.ResponseWriter, r *http.Request, p *process) error {
	text := cmp.Or(r.URL.Query().Get("offset"), "0")
	offset, err := strconv.ParseInt(text, 10, 64)
	if size := p.output.size(); err != nil || offset < 0 || offset > size {
		return refusef(http.StatusUnprocessableEntity, "offset: %q is not a number from 0 to the %d bytes printed so far", text, size)
	}
	if err := needsUpgrade(r); err != nil {
		return err
	}
	w.Header().Set("Rekindle-Stdin-Bytes", strconv.FormatInt(p.received.Load(), 10))
	ctx, stop := context.WithCancelCause(r.Context())
	defer stop(nil)
	conn := upgrade(w, r, func() { stop(nil) })
	if conn == nil {
		return nil
	}
	go func() { stop(p.obey(ctx, conn)) }()
	if err = p.replay(ctx, conn, offset); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	hangUp(conn, r, err)
	return nil
}

// replay sends the output from an offset on, and then the exit.
func (p *process) replay(ctx context.Context, conn *websocket.Conn, offset int64) error {
	output := p.output.open(offset)
	defer output.leave()
	for buf := make([]byte, 1+proto.MaxData); ; {
		message, at, err := output.next(ctx, buf)
		if at > offset {
			err = cmp.Or(wsjson.Write(ctx, conn, schemas.Control{Type: schemas.ControlSkip, Offset: at}), err)
		}
		if errors.Is(err, io.EOF) {
			if p.err != nil {
				return p.err
			}
			return wsjson.Write(ctx, conn, schemas.Control{Type: schemas.ControlExit, Exit: &p.exit})
		}
		if err == nil {
			err = conn.Write(ctx, websocket.MessageBinary, message)
		}
		if err != nil {
			return err
		}
		offset = at + int64(len(message)-1)
	}
}

// obey carries out what a client sends, until it leaves.
func (p *process) obey(ctx context.Context, conn *websocket.Conn) error {
	for {
		// A read that is cancelled drops the connection, before a reason can be given.
		kind, message, err := conn.Read(context.WithoutCancel(ctx))
		if err == nil && kind == websocket.MessageBinary {
			if err = p.Write(ctx, message); err == nil {
				p.received.Add(int64(len(message)))
			}
		} else if err == nil {
			err = p.control(ctx, message)
		}
		if err != nil {
			return err
		}
	}
}

func (p *process) control(ctx context.Context, message []byte) error {
	var c schemas.Control
	switch err := json.Unmarshal(message, &c); {
	case err == nil && c.Type == schemas.ControlEOF:
		return p.CloseInput(ctx)
	case err == nil && c.Type == schemas.ControlSignal:
		return p.signal(ctx, c.Signal)
	case err == nil && c.Type == schemas.ControlResize && c.Terminal != nil:
		return p.Resize(ctx, proto.Window(*c.Terminal))
	}
	return refusef(http.StatusUnprocessableEntity, "a text message is JSON of type resize, signal or eof; input goes in binary ones")
}
