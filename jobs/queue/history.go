package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/schemas"
)

// History marks how far one id's events and output had reached at some moment.
// Erasing it spares whatever came later, such as a new task with the same id.
type History struct {
	ID string
	// Newest is the time of its newest message.
	Newest       time.Time
	events, logs uint64
}

// History marks an id's events and output as they are now.
func (q *Queue) History(ctx context.Context, id string) (History, error) {
	event, err1 := q.last(ctx, q.events, schemas.ProgressSubject(id))
	output, err2 := q.last(ctx, q.logs, schemas.LogsSubject(id))
	h := History{ID: id, Newest: event.Time, events: event.Sequence, logs: output.Sequence}
	if output.Time.After(h.Newest) {
		h.Newest = output.Time
	}
	return h, errors.Join(err1, err2)
}

// Erase deletes a history.
func (q *Queue) Erase(ctx context.Context, h History) error {
	return errors.Join(
		q.purge(ctx, q.events, schemas.ProgressSubject(h.ID), h.events),
		q.purge(ctx, q.logs, schemas.LogsSubject(h.ID), h.logs),
	)
}

// EraseRejections deletes the rejected subject's events once the newest has
// reached an age. Until then, the cap on a subject bounds them.
func (q *Queue) EraseRejections(ctx context.Context, age time.Duration) error {
	newest, err := q.last(ctx, q.events, schemas.RejectedSubject)
	if err != nil || time.Since(newest.Time) < age {
		return err
	}
	return q.purge(ctx, q.events, schemas.RejectedSubject, newest.Sequence)
}

// Histories lists the ids that have events or output.
func (q *Queue) Histories(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	for stream, subject := range map[string]func(string) string{
		schemas.ProgressStream: schemas.ProgressSubject,
		schemas.LogsStream:     schemas.LogsSubject,
	} {
		info, err := q.info(ctx, stream, jetstream.WithSubjectFilter(subject("*")))
		if err != nil {
			return nil, fmt.Errorf("list subjects of %s: %w", stream, err)
		}
		for name := range info.State.Subjects {
			ids[strings.TrimPrefix(name, subject(""))] = true
		}
	}
	return ids, nil
}
