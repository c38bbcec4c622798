package chaos

import (
	"context"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// ScheduleHistory is everything that was observed of one schedule.
type ScheduleHistory struct {
	ID, Owner string
	Overlap   schemas.Overlap
	// Every divides a minute, and each multiple of it is a due time.
	Every time.Duration
	// Stopped is when its user began to remove it.
	Created, Stopped time.Time
	Tasks            []*TaskHistory
}

// startSchedules sets one that always makes a task, and one whose tasks are slow enough to skip times.
func (r *run) startSchedules(ctx context.Context) error {
	every := 3 * time.Second
	if r.Driver != Simulated || r.Crowded {
		every *= 5
	}
	for i, overlap := range []schemas.Overlap{schemas.OverlapAllow, schemas.OverlapSkip} {
		s := &ScheduleHistory{ID: string(overlap), Owner: owners[i], Overlap: overlap, Every: every}
		plan := worker.Plan{Recorder: r.recorderAddress(), Steps: 1, Pause: time.Duration(i) * every * 3 / 4}
		schedule, err := r.api.SetSchedule(ctx, s.Owner, s.ID, schemas.ScheduleSpec{
			Cron: fmt.Sprintf("*/%.0f * * * * *", every.Seconds()), Overlap: overlap,
			Task: r.spec(Scenario{Plan: plan, Order: Order{Owner: s.Owner}, Webhook: overlap == schemas.OverlapSkip}),
		})
		if err != nil {
			return fmt.Errorf("set schedule %s: %w", s.ID, err)
		}
		s.Created = schedule.CreatedAt
		r.history.Schedules = append(r.history.Schedules, s)
	}
	return nil
}

// stopSchedules removes them, and waits for their tasks.
func (r *run) stopSchedules(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for _, s := range r.history.Schedules {
		s.Stopped = time.Now()
		// The client does not repeat a removal by itself.
		for remove := true; remove; remove = err != nil && fleet.Sleep(ctx, pollEvery) {
			err = unlessMissing(r.api.RemoveSchedule(ctx, s.Owner, s.ID))
		}
		if err == nil {
			s.Tasks, err = r.discover(ctx, client.Filter{Tags: map[string]string{schemas.ScheduleTag: s.ID}})
		}
		if err != nil {
			return fmt.Errorf("stop schedule %s: %w", s.ID, err)
		}
	}
	for _, s := range r.history.Schedules {
		for _, task := range s.Tasks {
			if err := r.users.poll(ctx, task); err != nil {
				task.UserError = err.Error()
			}
		}
	}
	return nil
}
