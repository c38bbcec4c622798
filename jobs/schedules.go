package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/cron"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// In these methods, an empty owner is the service's, or the default.

// SetSchedule makes a schedule, or changes it. The same spec again changes nothing. The task may name the owner.
func (s *Service) SetSchedule(ctx context.Context, owner, id string, spec schemas.ScheduleSpec) (_ schemas.Schedule, err error) {
	if owner != "" && spec.Task.Owner != "" && owner != spec.Task.Owner {
		return schemas.Schedule{}, errorf(ErrInvalid, "task.owner: must be the schedule's, %q", owner)
	}
	if spec.Task.Owner, err = s.scheduleOwner(cmp.Or(owner, spec.Task.Owner), id); err != nil {
		return schemas.Schedule{}, err
	}
	if err := s.backend.checkSchedule(ctx, spec); err != nil {
		return scheduleOf(nil, err)
	}
	return scheduleOf(s.backend.Ledger.SetSchedule(ctx, id, spec.WithDefaults()))
}

// checkSchedule refuses now what each due time would.
func (b *Backend) checkSchedule(ctx context.Context, spec schemas.ScheduleSpec) error {
	if err := cmp.Or(spec.Validate(), spec.Task.ValidateSubmitted(), b.checkWebhook(spec.Task)); err != nil {
		return err
	}
	spec = spec.WithDefaults()
	if _, err := cron.Parse(spec.Cron, spec.Timezone); err != nil {
		return err
	}
	return cmp.Or(b.checkNeeds(ctx, spec.Task.Needs(), ownedBy(spec.Task.Owner)), b.canQueue(ctx, spec.Task))
}

// Schedule returns a schedule.
func (s *Service) Schedule(ctx context.Context, owner, id string) (schemas.Schedule, error) {
	owner, err := s.scheduleOwner(owner, id)
	if err != nil {
		return schemas.Schedule{}, err
	}
	return scheduleOf(s.backend.Ledger.Schedule(ctx, owner, id))
}

// Schedules returns a page of schedules, newest first.
func (s *Service) Schedules(ctx context.Context, f Filter) (schemas.SchedulePage, error) {
	f.Kind = ledger.Schedules
	found, next, err := s.list(ctx, f)
	page := schemas.SchedulePage{Schedules: make([]schemas.Schedule, len(found)), Next: next}
	for i, e := range found {
		page.Schedules[i] = e.Schedule()
	}
	return page, err
}

// PauseSchedule pauses a schedule, or resumes it. The times in between are not caught up.
func (s *Service) PauseSchedule(ctx context.Context, owner, id string, paused bool) (schemas.Schedule, error) {
	owner, err := s.scheduleOwner(owner, id)
	if err != nil {
		return schemas.Schedule{}, err
	}
	return scheduleOf(s.backend.Ledger.PauseSchedule(ctx, owner, id, paused))
}

// RunSchedule submits a schedule's task now, even if it is paused. Its rule for overlap applies.
func (s *Service) RunSchedule(ctx context.Context, owner, id string) (schemas.Status, error) {
	// A client that hangs up must not leave a task recorded but not yet queued.
	return s.runSchedule(context.WithoutCancel(ctx), owner, id, time.Now(), ledger.NewToken())
}

// runSchedule makes no second task if it is repeated with the same time and key.
func (s *Service) runSchedule(ctx context.Context, owner, id string, at time.Time, key string) (schemas.Status, error) {
	owner, err := s.scheduleOwner(owner, id)
	if err != nil {
		return schemas.Status{}, err
	}
	for {
		schedule, err := s.backend.Ledger.Schedule(ctx, owner, id)
		if err != nil {
			return schemas.Status{}, classify(err)
		}
		t, _, err := s.backend.admit(ctx, schedule.Firing(at, key), queue.Turn{})
		if errors.Is(err, ledger.ErrFenced) {
			continue
		} else if err != nil {
			return schemas.Status{}, classify(err)
		}
		if err := s.backend.Ledger.SetLastTask(ctx, &schedule.Record, t.ID); err != nil {
			s.backend.Log.Warn("note a schedule's last task", "task", t.ID, "error", err)
		}
		return s.statuses(ctx, t)[0], nil
	}
}

// RemoveSchedule deletes a schedule. The tasks that it has made stay.
func (s *Service) RemoveSchedule(ctx context.Context, owner, id string) error {
	owner, err := s.scheduleOwner(owner, id)
	if err == nil {
		err = s.backend.Ledger.RemoveSchedule(ctx, owner, id)
	}
	return classify(err)
}

// scheduleOwner is validOwner, and checks the id too.
func (s *Service) scheduleOwner(named, id string) (string, error) {
	owner, err := s.validOwner(named)
	return owner, classify(cmp.Or(err, schemas.ValidateScheduleID(id)))
}

func scheduleOf(e *ledger.Entry, err error) (schemas.Schedule, error) {
	if err != nil {
		return schemas.Schedule{}, classify(err)
	}
	return e.Schedule(), nil
}
