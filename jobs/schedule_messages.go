package jobs

import (
	"context"
	"fmt"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// takeSchedule handles a message whose subject ends in ID or in ID.ACTION.
func (b *Backend) takeSchedule(ctx context.Context, s queue.Submission, rest string) func(context.Context) error {
	// In the order of the messages, or a later one could hold the memory while it waits for this one.
	release, err := budget.Parsing.Reserve(ctx, schemas.SubmitSubject, schemas.ParseCost(s.Data))
	if err != nil {
		return func(context.Context) error { return err }
	}
	return func(ctx context.Context) error {
		defer release()
		s.Turn.Await()
		id, action, _ := strings.Cut(rest, ".")
		if err := NewService(b).actOnSchedule(ctx, s, id, action); err != nil {
			return b.rejectIfRefused(ctx, s, "", fmt.Errorf("schedule %.64q: %w", id, err))
		}
		return nil
	}
}

func (s *Service) actOnSchedule(ctx context.Context, m queue.Submission, id, action string) error {
	if action == "" {
		spec, err := schemas.ParseSchedule(m.Data)
		if err == nil {
			_, err = s.SetSchedule(ctx, "", id, spec)
		}
		return err
	}
	owner, err := schemas.ParseOwner(m.Data)
	if err != nil {
		return err
	}
	switch action {
	case "pause", "resume":
		_, err = s.PauseSchedule(ctx, owner, id, action == "pause")
	case "run":
		_, err = s.runSchedule(ctx, owner, id, m.Time, derivedID(m, 0))
	case "rm":
		err = s.RemoveSchedule(ctx, owner, id)
	default:
		err = errorf(ErrInvalid, "%.64q is not pause, resume, run or rm", action)
	}
	return err
}
