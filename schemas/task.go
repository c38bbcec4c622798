package schemas

import "encoding/json"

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
	Secrets    []string          `json:"secrets,omitempty" doc:"Names of secrets that the runner supplies as variables."`

	VCPUs     int       `json:"vcpus,omitempty" doc:"Virtual CPUs."`
	Disk      Size      `json:"disk,omitempty" doc:"Room for changes on top of the image."`
	Memory    Size      `json:"memory,omitempty" doc:"What the task's processes may use."`
	MaxMemory Size      `json:"max_memory,omitempty" doc:"Each OOM kill doubles memory up to this."`
	OnOOM     OOMPolicy `json:"on_oom,omitempty" enum:"task,process" doc:"Whether a child's OOM kill ends the attempt."`

	Timeout         Duration  `json:"timeout,omitempty" doc:"Running time, summed over attempts."`
	StallTimeout    Duration  `json:"stall_timeout,omitempty" doc:"Longest time with no output, progress or checkpoint."`
	StopGracePeriod *Duration `json:"stop_grace_period,omitempty" doc:"From SIGTERM to SIGKILL."`
	Retries         *int      `json:"retries,omitempty" doc:"Failed attempts in a row that are retried."`
	RetryOnExit     ExitCodes `json:"retry_on_exit,omitzero" doc:"Which non-zero exits are retried."`

	Persist         Persist  `json:"persist,omitzero" doc:"Which files a checkpoint holds."`
	CheckpointEvery Duration `json:"checkpoint_every,omitempty" doc:"Interval of automatic checkpoints of the files."`
	Network         Network  `json:"network,omitzero" doc:"What the task may connect to."`

	Owner string            `json:"owner,omitempty" doc:"Whose task it is."`
	Tags  map[string]string `json:"tags,omitempty" doc:"Labels to find the task by."`
	Queue string            `json:"queue,omitempty" doc:"Which runners may take the task."`
}

// File is the content of one entry of [Task.Files]. At most one field is set;
// with none, the file is empty.
type File struct {
	Text string
	// Blob is the digest of an uploaded file or folder.
	Blob string
	// From is a path on the submitter's machine. Clients turn it into a blob;
	// servers refuse it.
	From string
}

// OOMPolicy says what an out-of-memory kill takes with it.
type OOMPolicy string

// The OOM policies.
const (
	OOMTask    OOMPolicy = "task"    // any process's kill ends the attempt
	OOMProcess OOMPolicy = "process" // a child dies alone, with a warning event
)

// ExitCodes selects non-zero exit codes. It is written true, false or as a list.
type ExitCodes struct {
	Any   bool
	Codes []int
}

// Persist selects the files that checkpoints hold. It is written "all", which
// is the zero value, or as a list of absolute folders.
type Persist struct {
	Folders []string
}

// Network says what a task may connect to. It is written "public", which is
// the zero value, "none", or {"allow": [...]}.
type Network struct {
	None bool
	// Allow holds "public", domains, addresses and ranges, each with an optional port.
	Allow []string
}

// Overrides are the fields that a retry may change. Zero fields stay as they are.
type Overrides struct {
	Memory    Size              `json:"memory,omitempty"`
	MaxMemory Size              `json:"max_memory,omitempty"`
	Timeout   Duration          `json:"timeout,omitempty"`
	Env       map[string]string `json:"env,omitempty" doc:"Merged into the task's variables."`
	Image     string            `json:"image,omitempty"`
}
