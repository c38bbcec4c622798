package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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
	slots chan struct{}
	// holders bound the parents that hold a VM while they wait, which leaves room for their children.
	holders chan struct{}
	active  sync.WaitGroup
	ended   atomic.Int64
}

func newUsers(ctx context.Context, r *run) *users {
	slots, holders := 60, 6
	if r.Driver != Simulated {
		slots, holders = 6, 1
	}
	u := &users{run: r, slots: make(chan struct{}, slots), holders: make(chan struct{}, holders)}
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
	// This comes first, or a holder could wait for a task that waits to become one.
	if err := u.awaitNeeds(ctx, task); err != nil {
		return err
	}
	if task.holdsVM() {
		u.holders <- struct{}{}
		defer func() { <-u.holders }()
	}
	if err := u.submit(ctx, task); err != nil || task.Invalid {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := u.poll(ctx, task); err != nil || task.Plan.Calls == nil {
			return err
		}
		return u.followChildren(ctx, task)
	})
	group.Go(func() error { return u.sendSignals(ctx, task) })
	if task.Follow {
		group.Go(func() error { return u.followEvents(ctx, task) })
		group.Go(func() error { return u.followOutput(ctx, task) })
	}
	return group.Wait()
}

// submit returns once the task exists, or an invalid one has been acknowledged.
func (u *users) submit(ctx context.Context, task *TaskHistory) error {
	if task.Delay > 0 {
		task.StartAt = time.Now().Add(task.Delay)
	}
	spec := u.run.spec(task.Scenario)
	if !task.OverNATS {
		status, err := u.run.api.Submit(ctx, spec)
		if err != nil {
			return fmt.Errorf("submit: %w", err)
		}
		task.observe(status)
		return nil
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if task.Submission, err = u.publish(ctx, schemas.SubmitSubject, data); err != nil || task.Invalid {
		return err
	}
	status, err := u.awaitAdmission(ctx, task.ID)
	if err == nil {
		task.observe(status)
	}
	return err
}

func (u *users) awaitAdmission(ctx context.Context, id string) (schemas.Status, error) {
	for {
		status, err := u.run.api.Status(ctx, id)
		if err == nil {
			return status, nil
		} else if !errors.Is(err, client.ErrNotFound) || !fleet.Sleep(ctx, pollEvery/4) {
			return status, fmt.Errorf("wait for admission: %w", err)
		}
	}
}

// publish returns the sequence that JetStream has acknowledged.
func (u *users) publish(ctx context.Context, subject string, data []byte, opts ...jetstream.PublishOpt) (uint64, error) {
	for {
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		ack, err := u.run.js.Publish(try, subject, data, opts...)
		if cancel(); err == nil {
			return ack.Sequence, nil
		}
		if !fleet.Sleep(ctx, pollEvery) {
			return 0, fmt.Errorf("publish: %w", err)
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
