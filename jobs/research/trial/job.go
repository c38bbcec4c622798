// Package trial puts the research workload to the test that Rekindle exists for.
// Four tasks read thirty local sites in 128 MiB each. One of them hoards huge pages
// until the kernel kills it, and must lose no more than the page it was reading.
package trial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	taskMemory = 128 * schemas.MiB
	// The greedy task fits 6 huge pages in 128 MiB, 12 more in 256 MiB, and the rest in this.
	maxMemory = 512 * schemas.MiB
)

// A reader is the part that one task plays.
type reader struct {
	name   string
	greedy bool
}

var readers = []reader{{name: "greedy", greedy: true}, {name: "steady-1"}, {name: "steady-2"}, {name: "steady-3"}}

// Job is the four tasks and the thirty sites that they read. It can be run once.
type Job struct {
	image string
	id    string // keeps its tasks apart from another job's on the same fleet
	sites sites
}

// NewJob starts the sites, on loopback. The image is the research workload's,
// as a task names it.
func NewJob(image string) (*Job, error) {
	sites, err := startSites()
	if err != nil {
		return nil, fmt.Errorf("start the demo's sites: %w", err)
	}
	return &Job{image: image, id: schemas.NewID(), sites: sites}, nil
}

// Close stops the sites.
func (j *Job) Close() error { return j.sites.close() }

// AllowNet returns the --allow-net values that a runner needs for the job.
func (j *Job) AllowNet() []string { return j.sites.addresses("127.0.0.1/32") }

// Room returns the memory and the number of VMs that let all its tasks run at once.
func (j *Job) Room() (memory schemas.Size, vms int) {
	return schemas.Size(len(readers)) * maxMemory, len(readers)
}

// Introduce tells out what is about to happen, in VMs of the named driver.
func (j *Job) Introduce(out io.Writer, driver string) {
	say(out, "Each task gets its own microVM (%s) with %v, and reads %d local sites.", driver, taskMemory, siteCount)
	say(out, "The greedy one meets pages of %v, and holds on to them.\n", hugePage)
}

// Tasks returns the job's tasks, the greedy one first.
func (j *Job) Tasks() []schemas.Task {
	var tasks []schemas.Task
	for _, r := range readers {
		input, _ := json.Marshal(research.Input{URLs: j.sites.urls(guestsHost, r), HoldPages: r.greedy}) // plain values
		tasks = append(tasks, schemas.Task{
			ID: j.taskID(r), Image: j.image, Input: input,
			Memory: taskMemory, MaxMemory: maxMemory,
			// No page is worth waiting for once the demo is interrupted.
			StopGracePeriod: new(schemas.Duration(time.Second)),
			Network:         schemas.Network{Allow: j.sites.addresses(guestsHost)},
		})
	}
	return tasks
}

func (j *Job) taskID(r reader) string { return r.name + "-" + j.id }

// Run submits the tasks, shows their progress on out until all have ended, and
// then does what [Job.Check] does.
func (j *Job) Run(ctx context.Context, api *client.Client, reports string, out io.Writer) error {
	for _, task := range j.Tasks() {
		if _, err := api.Submit(ctx, task); err != nil {
			return fmt.Errorf("submit task %s: %w", task.ID, err)
		}
	}
	if err := j.follow(ctx, api, newDisplay(out)); err != nil {
		return err
	}
	return j.Check(ctx, api, reports, out)
}

func (j *Job) follow(ctx context.Context, api *client.Client, view display) error {
	defer view.close()
	group, ctx := errgroup.WithContext(ctx)
	for _, r := range readers {
		show := view.add(r.name)
		group.Go(func() error {
			for event, err := range api.Events(ctx, j.taskID(r)) {
				if err != nil {
					return fmt.Errorf("follow task %s: %w", r.name, err)
				}
				show(event)
			}
			return nil
		})
	}
	return group.Wait()
}

// Check copies each ended task's report to a folder under reports, tells out
// what each attempt did, and returns every way in which the job went wrong.
func (j *Job) Check(ctx context.Context, api *client.Client, reports string, out io.Writer) error {
	var faults []error
	say(out, "")
	for _, r := range readers {
		run, err := j.gather(ctx, api, r, filepath.Join(reports, r.name))
		if err == nil {
			run.describe(out)
			err = run.check()
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("check task %s: %w", r.name, err))
		}
	}
	return errors.Join(faults...)
}

func (j *Job) gather(ctx context.Context, api *client.Client, r reader, dir string) (record, error) {
	status, err := api.Status(ctx, j.taskID(r))
	if err != nil {
		return record{}, err
	}
	run := record{reader: r, status: status, served: j.sites.served(guestsHost, r)}
	if status.State != schemas.StateSucceeded {
		return run, nil // it has no report, and check says why
	}
	if _, err := download(ctx, api, status.ID, research.MarkdownReport, dir); err != nil {
		return record{}, err
	}
	data, err := download(ctx, api, status.ID, research.JSONReport, dir)
	if err != nil {
		return record{}, err
	}
	if err := json.Unmarshal(data, &run.report); err != nil {
		return record{}, fmt.Errorf("read %s: %w", research.JSONReport, err)
	}
	return run, nil
}

// download copies a file of a task's workspace into dir, and returns it too.
func download(ctx context.Context, api *client.Client, id, name, dir string) ([]byte, error) {
	file, err := api.OpenFile(ctx, id, "/workspace/"+name)
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", name, err)
	}
	data, err := io.ReadAll(file)
	if err := errors.Join(err, file.Close(), os.MkdirAll(dir, 0o755)); err != nil {
		return nil, fmt.Errorf("download %s: %w", name, err)
	}
	return data, os.WriteFile(filepath.Join(dir, name), data, 0o644)
}
