package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/schemas"
)

// keepAliveInterval lets a follower tell a quiet task from a silent server within seconds.
const keepAliveInterval = 5 * time.Second

type eventsInput struct {
	ID    string `path:"id"`
	After int64  `header:"Last-Event-ID" minimum:"0" doc:"Resume after the event with this seq."`
}

type logsInput struct {
	ID        string `path:"id"`
	Follow    bool   `query:"follow" doc:"Go on until the task ends."`
	Attempt   int    `query:"attempt" minimum:"1" doc:"Only this attempt's output."`
	After     uint64 `query:"after" doc:"Resume after the piece with this cursor."`
	Offset    int64  `query:"offset" minimum:"0" doc:"That piece's offset, so that what is lost after it can be counted exactly."`
	Partial   bool   `query:"partial" doc:"As text, end in good order even if some output is no longer kept."`
	Format    string `query:"format" enum:"text,jsonl" default:"text" doc:"jsonl gives each piece's attempt, stream and cursor."`
	KeepAlive bool   `header:"Rekindle-Keep-Alive" doc:"With follow and jsonl, send an empty line every 5 seconds."`
}

func (s *server) addStreamRoutes() {
	route(s, huma.Operation{
		OperationID: "followEvents", Method: http.MethodGet, Path: "/v1/tasks/{id}/events", Summary: "Replay and follow a task's events",
		Description: "The stream ends after the final event, and can be resumed on any server. A task that was retried has a final event for each time it " +
			"ended. A comment line every 5 seconds shows that the server is alive, and keeps proxies from closing a quiet stream.",
		Responses: responses{
			"200": {Description: "Server-sent events, until the task ends. Each id is a seq, each data an Event.", Content: media{eventsType: {Schema: schemaOf[schemas.Event](s)}}},
			"204": {Description: "The task has ended, and no event follows Last-Event-ID."},
		},
	}, s.followEvents)
	route(s, huma.Operation{
		OperationID: "getLogs", Method: http.MethodGet, Path: "/v1/tasks/{id}/logs", Summary: "Get or follow a task's output",
		Description: "As text, stdout and stderr are merged. A follower gets every byte, because the task waits for one that is 4 MiB behind. Its place is " +
			"kept for 10 seconds after its connection breaks, or a minute after its server dies, and for the task's first three seconds if it has " +
			"yet to connect. Only the newest 16 MiB are stored. Where output is gone, the next piece has `lost`. As text, a line says so, the rest " +
			"follows, and then the connection is cut. If you resume without `offset` and that piece is gone, everything before it counts as lost. " +
			"Where a crash has sent the task back to a snapshot, the next piece has `repeats`, and as text a line says so.",
		Responses: responses{
			"200": {Content: media{"text/plain": {Schema: text()}, linesType: {Schema: schemaOf[schemas.Output](s)}}},
		},
	}, s.getLogs)
}

func (s *server) followEvents(ctx context.Context, c caller, in *eventsInput) (*huma.StreamResponse, error) {
	status, err := c.service.Status(ctx, in.ID)
	if err == nil {
		err = s.admitFollower(ctx, c, !status.State.Final())
	}
	if err != nil {
		return nil, err
	}
	return raw(func(w http.ResponseWriter, r *http.Request) {
		s.serveStream(w, r, eventsType, func(out *stream) error {
			if !status.State.Final() {
				if err := out.goLive(); err != nil {
					return err
				}
			}
			out.live = true // a retry may revive even a task that had ended
			err := writeEvents(out, c.service.Events(ctx, in.ID, in.After))
			if err == nil && ctx.Err() == nil && !out.started {
				w.WriteHeader(http.StatusNoContent) // the one answer that stops an EventSource from reconnecting
			}
			return err
		})
	}), nil
}

func writeEvents(out *stream, events iter.Seq2[schemas.Event, error]) error {
	defer out.keepAlive(keepAliveInterval, ": keep-alive\n\n")()
	for event, err := range events {
		if err != nil {
			return err
		}
		// One write, so that no keep-alive lands inside the event.
		frame := bytes.NewBuffer(fmt.Appendf(nil, "id: %d\ndata: ", event.Seq))
		if err := writeJSON(frame, event); err != nil {
			return err
		}
		frame.WriteByte('\n')
		if _, err := frame.WriteTo(out); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) getLogs(ctx context.Context, c caller, in *logsInput) (*huma.StreamResponse, error) {
	status, err := c.service.Status(ctx, in.ID)
	follow := in.Follow && !status.State.Final()
	if err == nil {
		err = s.admitFollower(ctx, c, follow)
	}
	if err != nil {
		return nil, err
	}
	contentType, write := textType, writeText
	if in.Format == "jsonl" {
		contentType, write = linesType, writeJSON
	}
	pieces := c.service.Logs(ctx, in.ID, jobs.LogOptions{Follow: follow, Attempt: in.Attempt, After: in.After, Offset: in.Offset})
	return raw(func(w http.ResponseWriter, r *http.Request) {
		s.serveStream(w, r, contentType, func(out *stream) error {
			if follow {
				if err := out.goLive(); err != nil {
					return err
				}
			}
			if follow && in.KeepAlive && in.Format == "jsonl" {
				defer out.keepAlive(keepAliveInterval, "\n")() // each piece is one write
			}
			lost, err := writeLogs(out, pieces, write)
			if err == nil && lost > 0 && in.Format != "jsonl" && !in.Partial {
				// Text has no other way to fail. What is kept goes out first.
				return errors.Join(Problemf(http.StatusGone, "%d bytes of output are no longer kept", lost), out.goLive())
			}
			return err
		})
	}), nil
}

func writeLogs(w io.Writer, pieces iter.Seq2[schemas.Output, error], write func(io.Writer, schemas.Output) error) (lost int64, _ error) {
	for piece, err := range pieces {
		if err == nil {
			err = write(w, piece)
		}
		if lost += piece.Lost; err != nil {
			return lost, err
		}
	}
	return lost, nil
}

func writeText(w io.Writer, piece schemas.Output) error {
	if piece.Lost > 0 {
		if _, err := fmt.Fprintf(w, "\n[rekindle: %d bytes of output are no longer kept]\n", piece.Lost); err != nil {
			return err
		}
	}
	if piece.Repeats > 0 {
		if _, err := fmt.Fprintf(w, "\n[rekindle: back at a snapshot, so what follows may repeat the last %d bytes]\n", piece.Repeats); err != nil {
			return err
		}
	}
	_, err := w.Write(piece.Data)
	return err
}

// writeJSON writes one line, with inputs and results as they were given.
func writeJSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
