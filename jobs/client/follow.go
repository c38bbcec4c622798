package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
	"github.com/rekindle-vm/rekindle/schemas"
)

// stableAfter is how long a silent stream must last to end an outage: a server that
// hangs up on each request at once has not recovered.
const stableAfter = 5 * time.Second

// errStopped unwinds a follower whose caller has left its loop.
var errStopped = errors.New("stopped by the caller")

// Events yields a task's events from the first, in order and once each, until
// the task has ended. A task that was retried has a final event for each time
// it ended. An error is the last thing yielded.
func (c *Client) Events(ctx context.Context, id string) iter.Seq2[schemas.Event, error] {
	return func(yield func(schemas.Event, error) bool) {
		var last schemas.Event
		next := func() request {
			return request{path: "/events", header: http.Header{"Last-Event-Id": {strconv.FormatInt(last.Seq, 10)}, silence.KeepAliveHeader: {"true"}}}
		}
		err := c.follow(ctx, id, next, func(line []byte) error {
			data, ok := bytes.CutPrefix(line, []byte("data:"))
			if !ok {
				return nil // an id, which the event repeats, or a keep-alive
			}
			var event schemas.Event
			if err := json.Unmarshal(data, &event); err != nil {
				return fmt.Errorf("read an event of task %s: %w", id, err)
			}
			if last.Incarnation != "" && event.Incarnation != last.Incarnation {
				return fmt.Errorf("task %s was removed, and its id used again: %w", id, ErrNotFound)
			}
			if last = event; !yield(event, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(schemas.Event{}, err)
		}
	}
}

// LogOptions selects a task's output.
type LogOptions struct {
	Follow  bool   // go on until the task ends
	Attempt int    // only this attempt's; zero for all
	After   uint64 // only what follows the piece with this cursor
	Offset  int64  // that piece's offset; without it, all the output before a gap counts as lost
}

// Logs yields what a task wrote, in order and once each. A running task waits for a slow
// caller. An error is the last thing yielded: if some output is no longer kept, it is an
// [OutputLostError], after all that is.
//
// After a crash a task goes back to its last snapshot, and may write again what it had
// written since. The piece with which that begins has Repeats set.
func (c *Client) Logs(ctx context.Context, id string, opts LogOptions) iter.Seq2[schemas.Output, error] {
	return func(yield func(schemas.Output, error) bool) {
		opts := opts
		var lost int64
		next := func() request {
			return request{path: "/logs", query: opts.query(), header: http.Header{silence.KeepAliveHeader: {"true"}}}
		}
		err := c.follow(ctx, id, next, func(line []byte) error {
			var piece schemas.Output
			if err := json.Unmarshal(line, &piece); err != nil {
				return fmt.Errorf("read the output of task %s: %w", id, err)
			}
			if opts.After, opts.Offset, lost = piece.Cursor, piece.Offset, lost+piece.Lost; !yield(piece, nil) {
				return errStopped
			}
			return nil
		})
		if err == nil && lost > 0 {
			err = &OutputLostError{Bytes: lost}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(schemas.Output{}, err)
		}
	}
}

func (o LogOptions) query() url.Values {
	query := url.Values{"format": {"jsonl"}, "follow": {strconv.FormatBool(o.Follow)}, "after": {strconv.FormatUint(o.After, 10)}}
	if o.Attempt != 0 {
		query.Set("attempt", strconv.Itoa(o.Attempt))
	}
	if o.Offset != 0 {
		query.Set("offset", strconv.FormatInt(o.Offset, 10))
	}
	return query
}

// Wait returns a task's status once it has ended. A task that failed is not an
// error: look at the status's State.
func (c *Client) Wait(ctx context.Context, id string) (schemas.Status, error) {
	path, err := taskPath(id, "")
	if err != nil {
		return schemas.Status{}, err
	}
	for {
		var status schemas.Status
		err := c.retry(ctx, c.followPatience, false, func(func()) error { return c.exchange(ctx, request{path: path}, &status) })
		if err != nil || status.State.Final() {
			return status, err
		}
		for _, err := range c.Events(ctx, id) {
			if err != nil {
				return status, err
			}
		}
	}
}

// follow hands over each whole line of a task's stream, asking again with
// next's request after a break. The server cuts the connection when it fails or
// stops, so a stream that ends in good order is complete.
func (c *Client) follow(ctx context.Context, id string, next func() request, handle func(line []byte) error) error {
	return c.retry(ctx, c.followPatience, false, func(recovered func()) (err error) {
		req := next()
		if req.path, err = taskPath(id, req.path); err != nil {
			return err
		}
		body, _, err := c.send(ctx, req)
		if err != nil {
			return err
		}
		defer discard(body)
		opened := time.Now()
		for lines := bufio.NewReader(body); ; {
			line, err := lines.ReadBytes('\n')
			if err == nil || time.Since(opened) > stableAfter {
				recovered()
			}
			if errors.Is(err, io.EOF) && len(line) == 0 {
				return nil
			}
			if errors.Is(err, io.EOF) {
				return c.unreachable(io.ErrUnexpectedEOF)
			}
			if err != nil {
				return err
			}
			if len(line) == 1 { // a keep-alive, or the end of an event
				continue
			}
			if err := handle(line); err != nil {
				return err
			}
		}
	})
}
