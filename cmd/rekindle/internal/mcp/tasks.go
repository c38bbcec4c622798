package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type taskTools struct {
	client *client.Client
	// offsets maps the outputArgs that would continue an earlier call to the byte offset
	// at which that call ended. The server needs it to count lost output exactly.
	offsets *sync.Map
}

func (t taskTools) addTo(server *sdk.Server) {
	addDocument[submitArgs](server, &sdk.Tool{Name: "submit_task", Annotations: additive, Description: `Queue a command to run unattended in a fresh VM, and return the task's id at once. Follow it with wait_task.
Inside, "rekindle progress DONE TOTAL MESSAGE" reports progress, "rekindle result JSON" sets the result, and "rekindle checkpoint STATE" saves STATE with the files.
It can also start a child task with "rekindle spawn KEY FILE", and wait with "rekindle wait ID...", "rekindle receive NAME" (for signal_task) or "rekindle sleep DURATION". It is then in the state waiting, and holds no VM.
If its machine dies, it continues from the last snapshot of its whole VM. If it has none, or runs out of memory at max_memory, the command starts again with the last checkpoint's files, and its state in /run/rekindle/state.`}, t.submit)
	add(server, &sdk.Tool{Name: "task_status", Annotations: readOnly,
		Description: "Show a task's state, progress, attempts and result now, its parent, and what it waits for or why it failed."}, t.status)
	add(server, &sdk.Tool{Name: "list_tasks", Annotations: readOnly,
		Description: "List tasks with their states, newest first: all, a parent's children, or those of a schedule."}, t.list)
	addDocument[signalArgs](server, &sdk.Tool{Name: "signal_task", Annotations: destructive,
		Description: `Send a task a signal, such as an approval that it waits for. The task keeps it until it runs "rekindle receive NAME". Each call sends another, and none can be taken back.`}, t.signal)
	add(server, &sdk.Tool{Name: "wait_task", Annotations: readOnly,
		Description: "Wait until a task has ended or the timeout has passed, and show its status. The task goes on after a timeout: call again to wait longer, unless it waits for a signal from you."}, t.wait)
	add(server, &sdk.Tool{Name: "task_output", Annotations: readOnly,
		Description: "Show what a task has printed so far, stdout and stderr merged. Of long output, the start and the end are shown."}, t.output)
	add(server, &sdk.Tool{Name: "read_task_file", Annotations: readOnly,
		Description: "Read a text file that a task wrote, or list a folder: as the task left it, or while it runs as at its last checkpoint."}, t.readFile)
	add(server, &sdk.Tool{Name: "cancel_task", Annotations: destructive,
		Description: "Stop a task and its children. A running one gets SIGTERM and 30 seconds to exit; wait_task shows when it has. Its output and files stay readable."}, t.cancel)
	addDocument[retryArgs](server, &sdk.Tool{Name: "retry_task", Annotations: destructive,
		Description: "Run a failed or cancelled task again from its last checkpoint, or correct one that is queued, as its status advises. What is not given stays as it is."}, t.retry)
}

// specArgs is the part of a task that a model may set, also in a schedule.
type specArgs struct {
	Image         string            `json:"image" jsonschema:"A container image, such as python:3.13-slim, or named:NAME."`
	Command       string            `json:"command,omitempty" jsonschema:"Runs under /bin/sh -c. Default: the image's own command."`
	Files         map[string]any    `json:"files,omitempty" jsonschema:"Files to start with: path to text, or to {\"task\": ID, \"path\": PATH} for a file or folder that another task leaves, which implies after. A path is absolute, or relative to the working folder (the image's, else /workspace)."`
	Env           map[string]string `json:"env,omitempty" jsonschema:"Environment variables."`
	Input         map[string]any    `json:"input,omitempty" jsonschema:"A JSON object, which the task finds at /run/rekindle/input.json."`
	Secrets       []string          `json:"secrets,omitempty" jsonschema:"Names of secrets that the user has set. Each is an environment variable, to be used as the key would be: it may hold a placeholder, which becomes the key in requests to its hosts."`
	Memory        string            `json:"memory,omitempty" jsonschema:"What it may use at first, with a unit. Default 512MiB."`
	MaxMemory     string            `json:"max_memory,omitempty" jsonschema:"Memory doubles as the task needs it, up to this. Default: four times memory."`
	SnapshotEvery string            `json:"snapshot_every,omitempty" jsonschema:"How often the whole VM is saved, to outlive a crash: with a unit, or off. Default 1m."`
	VCPUs         int               `json:"vcpus,omitempty" jsonschema:"Default 1."`
	Timeout       string            `json:"timeout,omitempty" jsonschema:"Longest running time, with a unit, such as 90s or 2h. Default 24h."`
	Network       string            `json:"network,omitempty" jsonschema:"public (the default) for the internet, or none."`
	Tags          map[string]string `json:"tags,omitempty" jsonschema:"Labels to find the task by."`
	Priority      int               `json:"priority,omitempty" jsonschema:"Higher goes first when tasks wait for room. From -1000 to 1000, default 0."`
	After         []string          `json:"after,omitempty" jsonschema:"Ids of tasks that must succeed first. If one does not, this one fails."`
	Concurrency   *concurrencyArgs  `json:"concurrency,omitempty" jsonschema:"Limits how many tasks with one key are under way at once."`
	Webhook       string            `json:"webhook,omitempty" jsonschema:"A URL that gets the final status in a POST."`
}

type concurrencyArgs struct {
	Key   string `json:"key" jsonschema:"Any text, such as a customer's id."`
	Limit int    `json:"limit,omitempty" jsonschema:"Default 1."`
}

type submitArgs struct {
	specArgs
	ID      string `json:"id,omitempty" jsonschema:"Up to 64 letters, digits, - and _. Submitting the same id and arguments again returns the same task."`
	StartAt string `json:"start_at,omitempty" jsonschema:"It starts no earlier than this time, such as 2030-01-31T09:00:00+01:00."`
}

func (t taskTools) submit(ctx context.Context, args []byte) (string, error) {
	tasks, err := schemas.ParseTasks(args)
	if err != nil {
		return "", err
	}
	if err := checkFiles(ctx, t.client, tasks[0]); err != nil {
		return "", err
	}
	return describeStatus(t.client.Submit(ctx, tasks[0]))
}

// checkFiles keeps a model from having this machine's files uploaded, and from
// copying a task's files to where that task's secrets would not be masked.
func checkFiles(ctx context.Context, c *client.Client, task schemas.Task) error {
	for name, file := range task.Files {
		if file.From != "" || file.Blob != "" {
			return fmt.Errorf(`files: %q must be a string, or {"task": ID, "path": PATH}`, name)
		}
	}
	for _, id := range task.VM().Sources() {
		source, err := c.Status(ctx, id)
		if err != nil {
			return err
		}
		for _, name := range source.Spec.Secrets {
			if !slices.Contains(task.Secrets, name) {
				return fmt.Errorf("the files of task %q may hold its secret %s; list that under secrets here too, so that it stays masked", id, name)
			}
		}
	}
	return nil
}

type listTasksArgs struct {
	Parent string            `json:"parent,omitempty" jsonschema:"A task's id: only the children that it has spawned."`
	State  schemas.State     `json:"state,omitempty" jsonschema:"Only those that are queued, running, retrying, waiting, succeeded, failed or cancelled."`
	Tags   map[string]string `json:"tags,omitempty" jsonschema:"Only those that have all of these tags. A schedule's tasks have its id under the tag schedule."`
	Cursor string            `json:"cursor,omitempty" jsonschema:"The cursor that an earlier call ended with, to see older tasks."`
}

func (t taskTools) list(ctx context.Context, args listTasksArgs) (string, error) {
	found, err := t.client.List(ctx, client.Filter{Parent: args.Parent, State: args.State, Tags: args.Tags, Cursor: args.Cursor, Limit: shownTasks})
	if err != nil {
		return "", err
	}
	var lines []string
	for _, s := range found.Tasks {
		line := s.ID + ": " + string(s.State)
		if s.Parent != "" {
			line += ", child of " + s.Parent
		}
		if s.Message != "" {
			line += "; " + strings.Join(strings.Fields(clip(s.Message, maxText/shownTasks/2)), " ")
		}
		lines = append(lines, line)
	}
	return describePage(lines, found.Next, "[no tasks]"), nil
}

type taskArgs struct {
	Task string `json:"task" jsonschema:"The task's id."`
}

func (t taskTools) status(ctx context.Context, args taskArgs) (string, error) {
	return describeStatus(t.client.Status(ctx, args.Task))
}

func (t taskTools) cancel(ctx context.Context, args taskArgs) (string, error) {
	return describeStatus(t.client.Cancel(ctx, args.Task))
}

type retryArgs struct {
	taskArgs
	Image        string            `json:"image,omitempty" jsonschema:"A container image, or named:NAME."`
	Command      string            `json:"command,omitempty" jsonschema:"Runs under /bin/sh -c."`
	Env          map[string]string `json:"env,omitempty" jsonschema:"Environment variables to add or change."`
	Queue        string            `json:"queue,omitempty" jsonschema:"Which runners may take it."`
	Memory       string            `json:"memory,omitempty" jsonschema:"What it may use at first, with a unit. Default: what it last had, or more if it ran out of that."`
	MaxMemory    string            `json:"max_memory,omitempty" jsonschema:"The ceiling to which memory grows, with a unit."`
	Disk         string            `json:"disk,omitempty" jsonschema:"Room for its files, with a unit."`
	Timeout      string            `json:"timeout,omitempty" jsonschema:"Longest running time, with a unit."`
	StallTimeout string            `json:"stall_timeout,omitempty" jsonschema:"Longest time with no output, progress or checkpoint, with a unit."`
}

func (t taskTools) retry(ctx context.Context, document []byte) (string, error) {
	var args retryArgs
	var fields map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(document, &args), json.Unmarshal(document, &fields)); err != nil {
		return "", err
	}
	delete(fields, "task")
	changes, err := json.Marshal(fields)
	if err != nil {
		return "", err
	}
	overrides, err := schemas.ParseOverrides(changes)
	if err != nil {
		return "", err
	}
	return describeStatus(t.client.Retry(ctx, args.Task, overrides))
}

type signalArgs struct {
	taskArgs
	Name  string `json:"name" jsonschema:"The signal's name, as task_status shows it."`
	Value any    `json:"value,omitempty" jsonschema:"Any JSON, up to 64 KiB. Default: null."`
}

func (t taskTools) signal(ctx context.Context, document []byte) (string, error) {
	var value json.RawMessage // keeps large numbers intact
	args := signalArgs{Value: &value}
	if err := json.Unmarshal(document, &args); err != nil {
		return "", err
	}
	return describeStatus(t.client.Signal(ctx, args.Task, args.Name, value))
}

type waitArgs struct {
	taskArgs
	Seconds int `json:"timeout_seconds,omitempty" jsonschema:"Default 50, at most 600."`
}

func (t taskTools) wait(ctx context.Context, args waitArgs) (string, error) {
	limit, err := seconds(args.Seconds, 600)
	if err != nil {
		return "", err
	}
	waiting, stop := context.WithTimeout(ctx, limit)
	defer stop()
	status, err := t.client.Wait(waiting, args.Task)
	if errors.Is(err, context.DeadlineExceeded) {
		return t.status(ctx, args.taskArgs)
	}
	return describeStatus(status, err)
}

type outputArgs struct {
	taskArgs
	After   uint64 `json:"after,omitempty" jsonschema:"The cursor that an earlier call ended with, to see only newer output."`
	Attempt int    `json:"attempt,omitempty" jsonschema:"Only this attempt's output, counting from 1."`
}

func (t taskTools) output(ctx context.Context, args outputArgs) (string, error) {
	text, cursor := excerpt{limit: maxText}, args.After
	var lost error
	remembered, _ := t.offsets.Load(args)
	offset, _ := remembered.(int64)
	for piece, err := range t.client.Logs(ctx, args.Task, client.LogOptions{After: args.After, Offset: offset, Attempt: args.Attempt}) {
		if errors.Is(err, client.ErrOutputLost) {
			lost = err
			break
		} else if err != nil {
			return "", err
		}
		if piece.Repeats > 0 {
			text.add(fmt.Appendf(nil, "\n[attempt %d went back to a snapshot, so what follows may repeat the last %d bytes]\n", piece.Attempt, piece.Repeats))
		}
		text.add(piece.Data)
		cursor, offset = piece.Cursor, piece.Offset
	}
	if args.After = cursor; cursor > 0 {
		t.offsets.Store(args, offset)
	}
	kept := fmt.Sprintf("%s\n[cursor %d]", cmp.Or(strings.TrimSuffix(text.String(), "\n"), "[no output]"), cursor)
	if lost != nil {
		return "", fmt.Errorf("%w. This is the rest:\n%s", lost, kept)
	}
	return kept, nil
}

type taskFileArgs struct {
	taskArgs
	pageArgs
}

func (t taskTools) readFile(ctx context.Context, args taskFileArgs) (string, error) {
	if err := checkPath(args.Path); err != nil {
		return "", err
	}
	file, err := t.client.OpenFile(ctx, args.Task, args.Path)
	if errors.Is(err, client.ErrFolder) {
		return describeEntries(t.client.ReadDir(ctx, args.Task, args.Path))
	} else if err != nil {
		return "", err
	}
	defer discard(file)
	return page(file, args.Offset)
}
