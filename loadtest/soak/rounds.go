package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/jobs/research/trial"
	"github.com/rekindle-vm/rekindle/loadtest/chaos"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

const roundTimeout = 30 * time.Minute

// rounds runs the job again and again.
//
// The demo's own checker allows no attempt but the one that an OOM kill explains,
// so it judges the first round, which has no faults. That round's reports are
// what every later round must come to.
type rounds struct {
	api            *client.Client
	image, reports string

	played, retried int
	outcomes        map[string]int
	// model holds the first round's pages, for each task in the job's order.
	model [][]research.Page
}

func (r *rounds) play(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	job, err := trial.NewJob(r.image)
	if err != nil {
		return err
	}
	began := time.Now()
	r.played++
	if err := errors.Join(r.run(ctx, job), job.Close()); err != nil {
		return fmt.Errorf("round %d: %w", r.played, err)
	}
	fmt.Printf("%s round %d is right, after %.0fs\n", time.Now().Format(time.TimeOnly), r.played, time.Since(began).Seconds())
	return nil
}

func (r *rounds) run(ctx context.Context, job *trial.Job) (err error) {
	tasks := job.Tasks()
	if r.played == 1 {
		err = job.Run(ctx, r.api, r.reports, io.Discard)
	} else {
		_, err = r.api.SubmitAll(ctx, tasks)
	}
	if err != nil {
		return err
	}
	for i, task := range tasks {
		if err := r.settle(ctx, i, task.ID); err != nil {
			return fmt.Errorf("task %s: %w", task.ID, err)
		}
	}
	return nil
}

// settle waits for a task, checks it and removes it.
func (r *rounds) settle(ctx context.Context, index int, id string) error {
	status, err := r.wait(ctx, id)
	if err != nil {
		return err
	}
	if status.State != schemas.StateSucceeded {
		return fmt.Errorf("it is %s: %s", status.State, status.Message)
	}
	for _, attempt := range status.Attempts {
		r.outcomes[string(attempt.Outcome)]++
	}
	pages, err := r.pages(ctx, id)
	if err != nil {
		return err
	}
	if r.played == 1 {
		r.model = append(r.model, pages)
	}
	if err := compare(pages, r.model[index], status.Attempts); err != nil {
		return err
	}
	return r.remove(ctx, id)
}

// remove asks again after a fault. The client does not, since the id might be another task's by then.
func (r *rounds) remove(ctx context.Context, id string) error {
	for {
		err := r.api.Remove(ctx, id)
		if err == nil || errors.Is(err, client.ErrNotFound) {
			return nil
		}
		if !passing(err) || !fleet.Sleep(ctx, time.Second) {
			return err
		}
	}
}

// passing reports whether an error is one that a fault may cause.
func passing(err error) bool {
	_, cut := errors.AsType[*client.UnreachableError](err)
	return cut || errors.Is(err, client.ErrUnavailable)
}

// wait retries a task from which the faults took its whole budget of lost
// attempts, as its user would. On a slow host they can come faster than its steps.
func (r *rounds) wait(ctx context.Context, id string) (schemas.Status, error) {
	for {
		status, err := r.api.Wait(ctx, id)
		if err != nil || status.State != schemas.StateFailed || !chaos.LostBudgetSpent(status.Attempts) {
			return status, err
		}
		if _, err := r.api.Retry(ctx, id, schemas.Overrides{}); err == nil {
			r.retried++
		} else if !fleet.Sleep(ctx, time.Second) {
			return status, err
		}
	}
}

// pages tries again if a fault cuts the download off.
func (r *rounds) pages(ctx context.Context, id string) ([]research.Page, error) {
	for {
		file, err := r.api.OpenFile(ctx, id, "/workspace/"+research.JSONReport)
		if err != nil {
			return nil, err
		}
		var report research.Report
		err = errors.Join(json.NewDecoder(file).Decode(&report), file.Close())
		if !passing(err) || !fleet.Sleep(ctx, time.Second) {
			return report.Pages, err
		}
	}
}

func compare(pages, model []research.Page, attempts []schemas.Attempt) error {
	if len(pages) != len(model) {
		return fmt.Errorf("its report has %d pages, not %d", len(pages), len(model))
	}
	for i, want := range model {
		want.URL = pages[i].URL // each round's sites have other ports
		want.Attempt = trial.ProcessOf(i+1, attempts)
		if !reflect.DeepEqual(pages[i], want) {
			return fmt.Errorf("its report has %+v, not %+v", pages[i], want)
		}
	}
	return nil
}
