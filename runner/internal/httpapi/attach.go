package httpapi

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
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// AttachProcess implements [api.SandboxHandler].
func (h *Handler) AttachProcess(w http.ResponseWriter, r *http.Request, in *api.AttachInput) error {
	p, err := h.process(in.Process)
	if err != nil {
		return err
	}
	if size := p.Output.Size(); in.Offset > size {
		return invalidf(`offset: "%d" is not a number from 0 to the %d bytes printed so far`, in.Offset, size)
	}
	if err := needsUpgrade(r); err != nil {
		return err
	}
	w.Header().Set("Rekindle-Stdin-Bytes", strconv.FormatInt(p.Received(), 10))
	ctx, stop := context.WithCancelCause(r.Context())
	defer stop(nil)
	conn := upgrade(w, r, func() { stop(nil) })
	if conn == nil {
		return nil
	}
	go func() { stop(receiveInput(ctx, conn, p)) }()
	if err = sendOutput(ctx, conn, p, in.Offset); err != nil && errors.Is(context.Cause(h.life), errMoved) {
		_ = conn.Close(websocket.StatusGoingAway, "") // the client may be gone
	} else {
		h.hangUp(ctx, conn, err)
	}
	return nil
}

// sendOutput sends the output from an offset on, and then the exit.
func sendOutput(ctx context.Context, conn *websocket.Conn, p *vm.Background, offset int64) error {
	output := p.Output.Open(offset)
	defer output.Leave()
	for message := make([]byte, 1+proto.MaxData); ; {
		piece, err := output.Next(ctx, message[1:])
		if piece.Offset > offset {
			err = cmp.Or(wsjson.Write(ctx, conn, schemas.Control{Type: schemas.ControlSkip, Offset: piece.Offset}), err)
		}
		if errors.Is(err, io.EOF) {
			return sendExit(ctx, conn, p)
		}
		if message[0] = byte(piece.Stream); err == nil {
			err = conn.Write(ctx, websocket.MessageBinary, message[:1+len(piece.Data)])
		}
		if err != nil {
			return err
		}
		offset = piece.Offset + int64(len(piece.Data))
	}
}

func sendExit(ctx context.Context, conn *websocket.Conn, p *vm.Background) error {
	exit, err := p.Wait(ctx)
	if err != nil {
		return err
	}
	return wsjson.Write(ctx, conn, schemas.Control{Type: schemas.ControlExit, Exit: new(exitOf(exit))})
}

// receiveInput carries out what a client sends, until it leaves.
func receiveInput(ctx context.Context, conn *websocket.Conn, p *vm.Background) error {
	for {
		// A read that is cancelled drops the connection, before a reason can be given.
		kind, message, err := conn.Read(context.WithoutCancel(ctx))
		if err == nil && kind == websocket.MessageBinary {
			err = p.Write(ctx, message)
		} else if err == nil {
			err = control(ctx, p, message)
		}
		if err != nil {
			return err
		}
	}
}

func control(ctx context.Context, p *vm.Background, message []byte) error {
	var c schemas.Control
	switch err := json.Unmarshal(message, &c); {
	case err == nil && c.Type == schemas.ControlEOF:
		return p.CloseInput(ctx)
	case err == nil && c.Type == schemas.ControlSignal:
		return sendSignal(ctx, p, c.Signal)
	case err == nil && c.Type == schemas.ControlResize && c.Terminal != nil:
		return p.Resize(ctx, proto.TerminalSize(*c.Terminal))
	}
	return invalidf("a text message is JSON of type resize, signal or eof; input goes in binary ones")
}
