package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	pollEvery = 2 * time.Second
	// taskTimeout is how long a user waits for a task, faults and all.
	taskTimeout = 10 * time.Minute
)

// users submit and follow each task as a user would, and record what they are told.
type users struct {
	run    *run
	ctx    context.Context
	cancel context.CancelFunc
	// slots bound the tasks under way, which keeps the faults in step with the work.
	slots  chan struct{}
	active sync.WaitGroup
	ended  atomic.Int64
}

func newUsers(ctx context.Context, r *run) *users {
	slots := 60
	if r.Driver != Simulated {
		slots = 6
	}
	u := &users{run: r, slots: make(chan struct{}, slots)}
	u.ctx, u.cancel = context.WithCancel(ctx)
	return u
}

// launch waits for a slot, and drives the task in the background.
func (u *users) launch(task *TaskHistory) {
	u.slots <- struct{}{}
	u.active.Go(func() {
		ctx, cancel := context.WithTimeout(u.ctx, taskTimeout)
		defer cancel()
		if err := u.drive(ctx, task); err != nil {
			task.UserError = err.Error()
		}
		u.ended.Add(1)
		<-u.slots
	})
}

func (u *users) wait() { u.active.Wait() }

func (u *users) stop() {
	u.cancel()
	u.wait()
}

func (u *users) drive(ctx context.Context, task *TaskHistory) error {
	if err := u.submit(ctx, task); err != nil || task.Invalid {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.poll(ctx, task) })
	if task.Follow {
		group.Go(func() error { return u.followEvents(ctx, task) })
		group.Go(func() error { return u.followOutput(ctx, task) })
	}
	return group.Wait()
}

// submit returns once the task exists, or an invalid one has been acknowledged.
func (u *users) submit(ctx context.Context, task *TaskHistory) error {
	spec := u.run.spec(task.Scenario)
	if !task.OverNATS {
		status, err := u.run.api.Submit(ctx, spec)
		if err != nil {
			return fmt.Errorf("submit: %w", err)
		}
		task.observe(status)
		return nil
	}
	if err := u.publish(ctx, task, spec); err != nil || task.Invalid {
		return err
	}
	for fleet.Sleep(ctx, pollEvery) {
		status, err := u.run.api.Status(ctx, task.ID)
		if err == nil {
			task.observe(status)
			return nil
		} else if !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("wait for admission: %w", err)
		}
	}
	return fmt.Errorf("it was never admitted: %w", ctx.Err())
}

func (u *users) publish(ctx context.Context, task *TaskHistory, spec schemas.Task) error {
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	for {
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		ack, err := u.run.js.Publish(try, schemas.SubmitSubject, data)
		if cancel(); err == nil {
			task.Submission = ack.Sequence
			return nil
		}
		if !fleet.Sleep(ctx, pollEvery) {
			return fmt.Errorf("publish: %w", err)
		}
	}
}

// poll reads the status until it is final, and cancels the task when that is due.
func (u *users) poll(ctx context.Context, task *TaskHistory) error {
	cancelAt, cancelled := time.Now().Add(task.CancelAfter), task.CancelAfter == 0
	for {
		read := u.run.api.Status
		if !cancelled && time.Now().After(cancelAt) {
			read, cancelled = u.run.api.Cancel, true
		}
		status, err := read(ctx, task.ID)
		if err != nil {
			return fmt.Errorf("poll: %w", err)
		}
		if task.observe(status); status.State.Final() {
			return nil
		}
		wait := pollEvery
		if !cancelled {
			wait = min(wait, time.Until(cancelAt))
		}
		if !fleet.Sleep(ctx, wait) {
			return fmt.Errorf("it is still %s (%s): %w", status.State, status.Message, ctx.Err())
		}
	}
}

func (u *users) followEvents(ctx context.Context, task *TaskHistory) error {
	for event, err := range u.run.api.Events(ctx, task.ID) {
		if err != nil {
			return fmt.Errorf("follow events: %w", err)
		}
		task.Followed = append(task.Followed, event)
	}
	return nil
}

func (u *users) followOutput(ctx context.Context, task *TaskHistory) (err error) {
	task.FollowedOutput, err = u.run.output(ctx, task.ID, client.LogOptions{Follow: true})
	return err
}
