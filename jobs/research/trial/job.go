// Package trial puts the research workload to the test that Rekindle exists for. Its tasks
// read thirty local sites, and each begins with 128 MiB. One needs more, and must get it as it
// runs. One loses its runner, and must go on as the same process. Neither makes a checkpoint.
// One does, is killed at its ceiling, and must lose no more than the page it was reading.
package trial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	taskMemory = 128 * schemas.MiB
	// MaxMemory is every task's ceiling, so that one template serves all. It holds twelve huge pages.
	MaxMemory = 2 * taskMemory
	// halfway is how many pages a reader has read when a busy site holds it up.
	halfway = siteCount / 2
)

// A reader is the part that one task plays.
type reader struct {
	name string
	// hugePages is how many of the first sites send it a huge page, which it keeps.
	hugePages int
}

var (
	grower     = reader{name: "grower", hugePages: 10}
	survivor   = reader{name: "survivor"}
	capped     = reader{name: "capped", hugePages: 14}
	bystanders = []reader{{name: "steady-1"}, {name: "steady-2"}}
	readers    = append([]reader{grower, survivor, capped}, bystanders...)
)

// Job is the tasks and the thirty sites that they read. It can be run once.
type Job struct {
	// Together says that the fleet has [Job.Room]. The bystanders are then held up
	// halfway until the others have ended, so that they run through all that happens.
	Together bool
	// Crash, if set, adds the task that loses its runner.
	Crash *Crash

	image string
	id    string // keeps its tasks apart from another job's on the same fleet
	sites sites
}

// Crash says how a task is to lose its runner.
type Crash struct {
	// Queue has no other task, and two runners that can restore each other's snapshots.
	Queue         string
	SnapshotEvery time.Duration
	// Kill kills the named runner, and says what it did.
	Kill func(runner string) (string, error)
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

// Room returns the memory and the number of VMs that let all its tasks on the default queue run at once.
func (j *Job) Room() (memory schemas.Size, vms int) {
	vms = len(readers) - 1
	return schemas.Size(vms) * MaxMemory, vms
}

func (j *Job) readers() []reader {
	return slices.DeleteFunc(slices.Clone(readers), func(r reader) bool { return r == survivor && j.Crash == nil })
}

// Introduce tells out what is about to happen, in VMs of the named driver.
func (j *Job) Introduce(out io.Writer, driver string) {
	say(out, "Each task gets its own microVM (%s) with %v, and reads %d local sites.", driver, taskMemory, siteCount)
	sayOf(out, grower.name, "keeps %d pages of %v in memory, and makes no checkpoint", grower.hugePages, hugePage)
	if j.Crash != nil {
		sayOf(out, survivor.name, "will lose its runner halfway, and makes no checkpoint")
	}
	sayOf(out, capped.name, "keeps more than its ceiling of %v holds, and checkpoints each page\n", MaxMemory)
}

// Tasks returns the job's tasks.
func (j *Job) Tasks() (tasks []schemas.Task) {
	for _, r := range j.readers() {
		tasks = append(tasks, j.task(r))
	}
	return tasks
}

// CappedTask returns the one that is killed at its ceiling.
func (j *Job) CappedTask() schemas.Task { return j.task(capped) }

func (j *Job) task(r reader) schemas.Task {
	input, _ := json.Marshal(research.Input{ // plain values
		URLs: j.sites.urls(guestsHost, r), HoldPages: r.hugePages > 0, Checkpoint: r == capped, WaitWhileBusy: true,
	})
	task := schemas.Task{
		ID: j.taskID(r), Image: j.image, Input: input, Memory: taskMemory, MaxMemory: MaxMemory,
		// No page is worth waiting for once the demo is interrupted.
		StopGracePeriod: new(schemas.Duration(time.Second)),
		Network:         schemas.Network{Allow: j.sites.addresses(guestsHost)},
	}
	if r == survivor {
		task.Queue, task.SnapshotEvery = j.Crash.Queue, schemas.Interval(j.Crash.SnapshotEvery)
	}
	return task
}

func (j *Job) taskID(r reader) string { return r.name + "-" + j.id }

// Run submits the tasks, shows their progress on out until all have ended, and
// then does what [Job.Check] does.
func (j *Job) Run(ctx context.Context, api *client.Client, reports string, out io.Writer) error {
	if err := j.play(ctx, api, newDisplay(out)); err != nil {
		return err
	}
	return j.Check(ctx, api, reports, out)
}

func (j *Job) play(ctx context.Context, api *client.Client, view display) error {
	defer view.close()
	group, ctx := errgroup.WithContext(ctx)
	var others sync.WaitGroup
	for _, r := range j.readers() { // the bystanders come last
		row, done := view.add(r.name), func() {}
		react := func(schemas.Event) error { return nil }
		switch {
		case !slices.Contains(bystanders, r):
			others.Add(1)
			done = others.Done
		case j.Together:
			release := j.sites[halfway].hold(r)
			group.Go(func() error {
				others.Wait()
				release()
				return nil
			})
		}
		if r == survivor {
			react = j.Crash.whenDue(row, j.sites[halfway].hold(r))
		}
		group.Go(func() error {
			defer done()
			return follow(ctx, api, j.task(r), row, react)
		})
	}
	return group.Wait()
}

// follow submits a task, and shows each of its events before it reacts to it.
func follow(ctx context.Context, api *client.Client, task schemas.Task, row row, react func(schemas.Event) error) error {
	if _, err := api.Submit(ctx, task); err != nil {
		return fmt.Errorf("submit task %s: %w", task.ID, err)
	}
	for event, err := range api.Events(ctx, task.ID) {
		if err == nil {
			show(row, event)
			err = react(event)
		}
		if err != nil {
			return fmt.Errorf("follow task %s: %w", task.ID, err)
		}
	}
	return nil
}

// whenDue returns a function that takes the survivor's events. It kills the runner once the task
// is halfway and has a snapshot. Only then does it release the task, which thus cannot end too soon.
func (c *Crash) whenDue(row row, release func()) func(schemas.Event) error {
	var runner string
	var isHalfway, saved, killed bool
	return func(e schemas.Event) error {
		switch {
		case killed:
			return nil
		case e.Type == schemas.EventStarted:
			runner = e.Runner
		case e.Type == schemas.EventProgress:
			isHalfway = *e.Done == int64(halfway)
		case e.Type == schemas.EventSnapshot:
			saved = true
		case e.Type == schemas.EventWarning, e.Type == schemas.EventRetrying: // there may never be a snapshot
			return errors.New(e.Message)
		}
		if killed = isHalfway && saved; !killed {
			return nil
		}
		defer release()
		did, err := c.Kill(runner)
		if err == nil {
			row.tell(did)
		}
		return err
	}
}

// Check copies each ended task's report to a folder under reports, tells out
// what each attempt did, and returns every way in which the job went wrong.
func (j *Job) Check(ctx context.Context, api *client.Client, reports string, out io.Writer) error {
	var faults []error
	say(out, "")
	for _, r := range j.readers() {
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
	if run.logged, err = loggedPages(ctx, api, status.ID); err != nil {
		return record{}, err
	}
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

// loggedPages returns the pages that each attempt printed a line for.
func loggedPages(ctx context.Context, api *client.Client, id string) (map[int]pageRange, error) {
	output := map[int]string{}
	for piece, err := range api.Logs(ctx, id, client.LogOptions{}) {
		if err != nil {
			return nil, fmt.Errorf("read its output: %w", err)
		}
		output[piece.Attempt] += string(piece.Data)
	}
	logged := map[int]pageRange{}
	for attempt, text := range output {
		for line := range strings.Lines(text) {
			var number int
			if _, err := fmt.Sscanf(line, "page %d:", &number); err == nil {
				logged[attempt] = pageRange{first: cmp.Or(logged[attempt].first, number), last: number}
			}
		}
	}
	return logged, nil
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
