package queue

import (
	"context"
	"errors"
	"time"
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
	event, err1 := q.EventLog.last(ctx, id)
	output, err2 := q.OutputLog.last(ctx, id)
	h := History{ID: id, Newest: event.time, events: event.seq, logs: output.seq}
	if output.time.After(h.Newest) {
		h.Newest = output.time
	}
	return h, errors.Join(err1, err2)
}

// Erase deletes a history.
func (q *Queue) Erase(ctx context.Context, h History) error {
	return errors.Join(q.EventLog.purge(ctx, h.ID, h.events), q.OutputLog.purge(ctx, h.ID, h.logs))
}

// EraseRejections deletes the rejected subject's events once the newest has
// reached an age. Until then, the cap on a subject bounds them.
func (q *Queue) EraseRejections(ctx context.Context, age time.Duration) error {
	newest, err := q.EventLog.last(ctx, rejections)
	if err != nil || time.Since(newest.time) < age {
		return err
	}
	return q.EventLog.purge(ctx, rejections, newest.seq)
}

// Histories lists the ids that have events or output.
func (q *Queue) Histories(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	for _, log := range []*Log{q.EventLog, q.OutputLog} {
		counts, err := log.Counts(ctx)
		if err != nil {
			return nil, err
		}
		for id := range counts {
			ids[id] = true
		}
	}
	delete(ids, rejections)
	return ids, nil
}
