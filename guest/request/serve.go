package request

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

var errGone = errors.New("the caller has left")

// entry is a call that is pending.
type entry struct {
	Call
	id      proto.RequestID
	pieces  chan piece
	removed chan struct{}
	// answering is held while a piece is handed over, and answered counts the bytes of those that were.
	answering sync.Mutex
	answered  atomic.Int64
}

func newEntry(id proto.RequestID, call Call) *entry {
	return &entry{Call: call, id: id, pieces: make(chan piece), removed: make(chan struct{})}
}

// piece is part of an answer, or the error that ends it.
type piece struct {
	data []byte
	last bool
	err  error
}

func (e *entry) next(ctx context.Context) piece {
	select {
	case p := <-e.pieces:
		return p
	case <-ctx.Done():
		return piece{err: context.Cause(ctx)}
	}
}

func (p piece) writeTo(w io.Writer) error {
	if p.err != nil || len(p.data) == 0 {
		return p.err
	}
	_, err := w.Write(p.data)
	return err
}

// ServeList serves a ListRequests call.
func (t *Table) ServeList(known uint64, stream *proto.Stream) error {
	list, changed := t.List()
	if list.Version == known {
		select {
		case <-changed:
		case <-stream.CloseOnHangUp():
			return nil
		}
		list, _ = t.List()
	}
	return stream.SendJSON(proto.KindRequests, list)
}

// ServeRead serves a ReadRequest call.
func (t *Table) ServeRead(id proto.RequestID, stream *proto.Stream) error {
	e, err := t.find(id)
	if err != nil {
		return err
	}
	request := e.Request
	if request.Answered = e.answered.Load(); !e.Until.IsZero() {
		request.Timeout = new(time.Until(e.Until.Round(0)))
	}
	return stream.SendJSON(proto.KindRequest, request)
}

// ServeAnswer serves an Answer call. It returns once the caller has the piece, so a slow reader slows the runner.
func (t *Table) ServeAnswer(answer proto.Answer, stream *proto.Stream) error {
	data, err := io.ReadAll(stream.Reader())
	if err != nil {
		return err
	}
	e, err := t.find(answer.ID)
	if err != nil {
		return err
	}
	e.answering.Lock()
	defer e.answering.Unlock()
	p := piece{data: data[min(max(e.answered.Load()-answer.Offset, 0), int64(len(data))):], last: answer.Last}
	if answer.TimedOut {
		p.err = ErrTimedOut
	} else if answer.Error != "" {
		p.err = errors.New(answer.Error)
	}
	select {
	case e.pieces <- p:
		e.answered.Add(int64(len(p.data)))
		return nil
	case <-e.removed:
		return errGone
	case <-stream.Connected.Done():
		return stream.Connected.Err()
	}
}
