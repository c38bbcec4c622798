package schemas

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// Task describes one job: a command in an image, and how to look after it.
// A zero field takes its default; see [Task.WithDefaults].
type Task struct {
	ID    string `json:"id,omitempty" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Names the task. The same id and spec again is the same task."`
	Image string `json:"image" doc:"A registry reference, oci:PATH or docker-archive:PATH."`

	// A nil Command or Entrypoint is the image's; an empty one clears it.
	Command    []string          `json:"command,omitzero" doc:"Replaces the image's command."`
	Entrypoint []string          `json:"entrypoint,omitzero" doc:"Replaces the image's entrypoint."`
	Workdir    string            `json:"workdir,omitempty" doc:"The working folder: the image's, else /workspace."`
	User       string            `json:"user,omitempty" doc:"NAME, UID or either with :GROUP. The image's, else root."`
	Env        map[string]string `json:"env,omitempty" doc:"Variables, on top of the image's."`
	Files      map[string]File   `json:"files,omitempty" doc:"Files to start with, by path relative to the working folder."`
	Input      json.RawMessage   `json:"input,omitempty" doc:"Any JSON, found at /run/rekindle/input.json."`
	Secrets    []string          `json:"secrets,omitempty" doc:"Names of secrets. Each is a variable that holds a placeholder, or the value of one that is exposed."`

	VCPUs     int       `json:"vcpus,omitempty" doc:"Virtual CPUs."`
	Disk      Size      `json:"disk,omitempty" doc:"Room for changes on top of the image."`
	Memory    Size      `json:"memory,omitempty" doc:"What the task's processes may use at first."`
	MaxMemory Size      `json:"max_memory,omitempty" doc:"The ceiling to which memory grows while the task runs."`
	OnOOM     OOMPolicy `json:"on_oom,omitempty" enum:"task,process" doc:"Whether a child's OOM kill ends the attempt."`

	Timeout         Duration  `json:"timeout,omitempty" doc:"Running time, summed over attempts."`
	StallTimeout    Duration  `json:"stall_timeout,omitempty" doc:"Longest time with no output, progress or checkpoint."`
	StopGracePeriod *Duration `json:"stop_grace_period,omitempty" doc:"From SIGTERM to SIGKILL."`
	Retries         *int      `json:"retries,omitempty" doc:"Failed attempts in a row that are retried."`
	RetryOnExit     ExitCodes `json:"retry_on_exit,omitzero" doc:"Which non-zero exits are retried."`

	Persist         Persist  `json:"persist,omitzero" doc:"Which files a checkpoint holds."`
	CheckpointEvery Duration `json:"checkpoint_every,omitempty" doc:"Interval of automatic checkpoints of the files."`
	SnapshotEvery   Interval `json:"snapshot_every,omitempty" doc:"Interval of snapshots of the whole VM, or off, which also rules them out at a drain, a move or a wait."`
	Network         Network  `json:"network,omitzero" doc:"What the task may connect to."`

	Priority    int         `json:"priority,omitempty" doc:"Higher goes first among its owner's tasks. From -1000 to 1000."`
	StartAt     time.Time   `json:"start_at,omitzero" doc:"It starts no earlier."`
	After       []string    `json:"after,omitempty" doc:"Ids of tasks that must succeed first. If one does not, this one fails."`
	Concurrency Concurrency `json:"concurrency,omitzero" doc:"Limits how many of its owner's tasks with one key are under way at once."`
	Webhook     string      `json:"webhook,omitempty" doc:"A URL that gets the final status."`

	Owner string            `json:"owner,omitempty" doc:"Whose task it is."`
	Tags  map[string]string `json:"tags,omitempty" doc:"Labels to find the task by."`
	Queue string            `json:"queue,omitempty" doc:"Which runners may take the task."`
}

// DefaultSnapshotEvery is the default of [Task.SnapshotEvery].
const DefaultSnapshotEvery = Interval(time.Minute)

// VM returns the spec of the task's VM.
func (t Task) VM() VMSpec {
	return VMSpec{
		ID: t.ID, Image: t.Image, Command: t.Command, Workdir: t.Workdir, User: t.User,
		Env: t.Env, Files: t.Files, Input: t.Input, Secrets: t.Secrets,
		VCPUs: t.VCPUs, Disk: t.Disk, Memory: t.Memory, Persist: t.Persist, Network: t.Network,
		StopGracePeriod: t.StopGracePeriod, Owner: t.Owner, Tags: t.Tags, Queue: t.Queue,
	}
}

// SetVM sets the fields that [Task.VM] reads.
func (t *Task) SetVM(v VMSpec) {
	t.ID, t.Image, t.Command, t.Workdir, t.User = v.ID, v.Image, v.Command, v.Workdir, v.User
	t.Env, t.Files, t.Input, t.Secrets = v.Env, v.Files, v.Input, v.Secrets
	t.VCPUs, t.Disk, t.Memory, t.Persist, t.Network = v.VCPUs, v.Disk, v.Memory, v.Persist, v.Network
	t.StopGracePeriod, t.Owner, t.Tags, t.Queue = v.StopGracePeriod, v.Owner, v.Tags, v.Queue
}

// WithDefaults returns t with every unset field that has a fixed default filled
// in. It leaves the id, and the fields that come from the image, as they are.
func (t Task) WithDefaults() Task {
	t.SetVM(t.VM().WithDefaults())
	t.MaxMemory = cmp.Or(t.MaxMemory, 4*min(t.Memory, maxMemory/4))
	t.OnOOM = cmp.Or(t.OnOOM, OOMTask)
	t.Timeout = cmp.Or(t.Timeout, Duration(day))
	t.SnapshotEvery = cmp.Or(t.SnapshotEvery, DefaultSnapshotEvery)
	t.Retries = cmp.Or(t.Retries, new(3))
	t.StartAt = t.StartAt.UTC()
	if t.Concurrency.Key != "" {
		t.Concurrency.Limit = cmp.Or(t.Concurrency.Limit, 1)
	}
	return t
}

// Equal reports whether t and other are the same task once defaults are filled
// in. The layout of the input and the order of its keys do not count.
func (t Task) Equal(other Task) bool { return sameJSON(t.WithDefaults(), other.WithDefaults()) }

// Blobs returns the digests of the uploads that t uses. See [VMSpec.Blobs].
func (t Task) Blobs() []string { return t.VM().Blobs() }

// Validate returns a [*FieldError] for the first thing wrong with t.
func (t Task) Validate() error {
	filled := t.WithDefaults()
	return cmp.Or(
		requireImage(t.Image),
		t.VM().checkFields(),
		checkArguments("entrypoint", t.Entrypoint),
		checkMaxMemory(filled.MaxMemory, filled.Memory),
		filled.OnOOM.check(),
		checkRange("timeout", t.Timeout, minPeriod, MaxPeriod),
		checkRange("stall_timeout", t.StallTimeout, minPeriod, MaxPeriod),
		checkRange("retries", *filled.Retries, 0, maxRetries),
		t.RetryOnExit.check(),
		checkRange("checkpoint_every", t.CheckpointEvery, minCheckpointEvery, MaxPeriod),
		checkInterval("snapshot_every", t.SnapshotEvery),
		t.checkOrder(),
		checkWebhook(t.Webhook),
		checkSize(t.unbounded()),
	)
}

// ValidateSubmitted is Validate for a server, which cannot read what lies on
// the submitter's machine.
func (t Task) ValidateSubmitted() error { return cmp.Or(t.Validate(), t.VM().checkUploaded()) }

// unbounded keeps the fields that count towards [MaxTaskBytes].
func (t Task) unbounded() Task {
	u := Task{Entrypoint: t.Entrypoint, RetryOnExit: t.RetryOnExit, After: t.After, Webhook: t.Webhook}
	u.SetVM(t.VM().unbounded())
	return u
}

// OOMPolicy says what an out-of-memory kill takes with it.
type OOMPolicy string

// The OOM policies.
const (
	OOMTask    OOMPolicy = "task"    // any process's kill ends the attempt
	OOMProcess OOMPolicy = "process" // a child dies alone, with a warning event
)

func (p OOMPolicy) check() error {
	if p != OOMTask && p != OOMProcess {
		return invalid("on_oom", `%s is neither "task" nor "process"`, quote(string(p)))
	}
	return nil
}

// ExitCodes selects non-zero exit codes. It is written true, false or as a list.
type ExitCodes struct {
	Any   bool
	Codes []int
}

// Match reports whether an exit with this code is selected. 0 never is.
func (e ExitCodes) Match(code int) bool {
	return code != 0 && (e.Any || slices.Contains(e.Codes, code))
}

func (e ExitCodes) check() error {
	for i, code := range e.Codes {
		if code < 1 || code > 255 {
			return invalid(element("retry_on_exit", i), "must be from 1 to 255, not %d", code)
		}
	}
	return nil
}

// Overrides are the fields that a retry may change. Zero fields stay as they are.
type Overrides struct {
	Memory    Size              `json:"memory,omitempty"`
	MaxMemory Size              `json:"max_memory,omitempty"`
	Timeout   Duration          `json:"timeout,omitempty"`
	Env       map[string]string `json:"env,omitempty" doc:"Merged into the task's variables."`
	Image     string            `json:"image,omitempty"`

	Command      []string `json:"command,omitzero" doc:"A list of words, or a string for /bin/sh -c."`
	Queue        string   `json:"queue,omitempty"`
	Disk         Size     `json:"disk,omitempty"`
	StallTimeout Duration `json:"stall_timeout,omitempty"`
}

func (o Overrides) check() error {
	return cmp.Or(
		checkImage(o.Image),
		checkEnv(o.Env),
		checkRange("memory", o.Memory, minMemory, maxMemory),
		checkMaxMemory(o.MaxMemory, o.Memory),
		checkRange("timeout", o.Timeout, minPeriod, MaxPeriod),
		checkSize(o),
	)
}

// With returns t changed by o, with MaxMemory raised to Memory if it is lower.
func (t Task) With(o Overrides) Task {
	t.Image = cmp.Or(o.Image, t.Image)
	t.Timeout = cmp.Or(o.Timeout, t.Timeout)
	t.StallTimeout = cmp.Or(o.StallTimeout, t.StallTimeout)
	t.Queue = cmp.Or(o.Queue, t.Queue)
	t.Disk = cmp.Or(o.Disk, t.Disk)
	t.Memory = cmp.Or(o.Memory, t.Memory)
	if o.Command != nil {
		t.Command = o.Command
	}
	if t.MaxMemory = cmp.Or(o.MaxMemory, t.MaxMemory); t.MaxMemory != 0 {
		t.MaxMemory = max(t.MaxMemory, t.WithDefaults().Memory)
	}
	if len(o.Env) > 0 {
		env := make(map[string]string, len(t.Env)+len(o.Env))
		maps.Copy(env, t.Env)
		maps.Copy(env, o.Env)
		t.Env = env
	}
	return t
}
