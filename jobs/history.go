package jobs

import (
	"context"

	"github.com/rekindle-vm/rekindle/schemas"
)

// History is a page of the events that a task has had so far.
type History struct {
	Events []schemas.Event `json:"events" doc:"Oldest first. One whose seq has come before is a repeat."`
	Cursor uint64          `json:"cursor" doc:"Give it back to get what follows, now or later."`
	More   bool            `json:"more" doc:"The page is full, so ask again at once."`
}

// History returns the stored events after a cursor. Unlike [Service.Events], it waits for
// nothing, and costs only as much as is new.
func (s *Service) History(ctx context.Context, id string, after uint64) (History, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return History{}, err
	}
	page := History{Events: []schemas.Event{}, Cursor: after}
	err = s.backend.Queue.StoredEvents(ctx, id, after, func(cursor uint64, e schemas.Event) bool {
		if page.Cursor = cursor; e.Incarnation == t.Incarnation {
			page.Events = append(page.Events, e)
		}
		page.More = len(page.Events) == largestPage
		return !page.More
	})
	return page, classify(err)
}
