package schemas

import (
	"encoding/json"
	"time"
)

// State is where a task stands.
type State string

// The states of a task. The last three are final.
const (
	StateQueued    State = "queued"
	StateRunning   State = "running"
	StateRetrying  State = "retrying"
	StateWaiting   State = "waiting" // it has begun, and has given up its VM until a wait is over
	StateSucceeded State = "succeeded"
	StateFailed    State = "failed"
	StateCancelled State = "cancelled"
)

// Final reports whether the task will stay in this state unless a user retries it.
func (s State) Final() bool {
	return s == StateSucceeded || s == StateFailed || s == StateCancelled
}

// Outcome is how an attempt ended.
type Outcome string

// The outcomes of an attempt.
const (
	OutcomeSucceeded Outcome = "succeeded" // exit 0
	OutcomeExit      Outcome = "exit"      // non-zero exit
	OutcomeOOM       Outcome = "oom"       // killed for memory, in the guest or on the host
	OutcomeStalled   Outcome = "stalled"   // silent for stall_timeout
	OutcomeLost      Outcome = "lost"      // its VM or runner died
	OutcomeDrained   Outcome = "drained"   // its runner was stopped
	OutcomeSuspended Outcome = "suspended" // it gave up its VM, to continue from a snapshot
	OutcomeSetup     Outcome = "setup"     // the command never started
	OutcomeTimeout   Outcome = "timeout"
	OutcomeCancelled Outcome = "cancelled"
)

// Status is all that is known of a task.
type Status struct {
	ID          string          `json:"id"`
	State       State           `json:"state" enum:"queued,running,retrying,waiting,succeeded,failed,cancelled"`
	Message     string          `json:"message" doc:"Why the task waits or failed, in plain words."`
	Advice      *Advice         `json:"advice,omitempty" doc:"What its owner can do, if it waits, restarts or has not succeeded."`
	Cancelling  bool            `json:"cancelling,omitempty" doc:"It was asked to stop, and runs out its grace period."`
	WaitsFor    []Wait          `json:"waits_for,omitempty" doc:"The tasks, signals and times that it waits for."`
	Parent      string          `json:"parent,omitempty" doc:"The task that spawned it."`
	ExitCode    *int            `json:"exit_code,omitempty" doc:"The last attempt's, once the task has ended."`
	Result      json.RawMessage `json:"result,omitempty"`
	Progress    *Progress       `json:"progress,omitempty"`
	Checkpoint  *Checkpoint     `json:"checkpoint,omitempty"`
	Snapshot    *Snapshot       `json:"snapshot,omitempty" doc:"Its newest snapshot, which is deleted once no attempt can begin with it."`
	Attempts    []Attempt       `json:"attempts"`
	Deliveries  []Delivery      `json:"deliveries,omitempty" doc:"Those to its webhook: one for each time that it has ended, oldest first."`
	Spec        Task            `json:"spec"`
	ImageDigest string          `json:"image_digest,omitempty"`
	CreatedAt   time.Time       `json:"created_at"`
	EndedAt     time.Time       `json:"ended_at,omitzero"`

	NextMemoryBytes   int64 `json:"next_memory_bytes,omitempty" doc:"What its next attempt, or a retry with no changes, begins with. Absent while it runs, and once it has succeeded."`
	WantedMemoryBytes int64 `json:"wanted_memory_bytes,omitempty" doc:"After it has run out of memory: what a retry begins with, as far as max_memory allows, unless that sets memory."`
}

// Progress is how far a task says that it is.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Message string `json:"message"`
}

// Checkpoint identifies a committed checkpoint. The first has Seq 1.
type Checkpoint struct {
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
}

// Snapshot identifies a committed snapshot. The first has Seq 1.
type Snapshot struct {
	Seq   int64     `json:"seq"`
	Time  time.Time `json:"time"`
	Bytes int64     `json:"bytes" doc:"What it stored: the changes since the one before, compressed."`
}

// Origin is what an attempt begins with.
type Origin string

// The origins of an attempt.
const (
	FromNothing    Origin = "nothing"    // the image and the task's files
	FromCheckpoint Origin = "checkpoint" // saved state and files, in a fresh VM
	FromSnapshot   Origin = "snapshot"   // a whole VM, with its processes
)

// Attempt is one run of a task in one VM. Outcome is empty while it runs.
type Attempt struct {
	Number          int       `json:"number"`
	Outcome         Outcome   `json:"outcome,omitempty" enum:"succeeded,exit,oom,stalled,lost,drained,suspended,setup,timeout,cancelled"`
	ExitCode        *int      `json:"exit_code,omitempty"`
	Message         string    `json:"message,omitempty" doc:"Why it ended, in plain words."`
	Runner          string    `json:"runner"`
	Driver          string    `json:"driver"`
	ResumedFrom     int64     `json:"resumed_from" doc:"The seq of the last checkpoint when it began, or 0."`
	BeganWith       Origin    `json:"began_with" enum:"nothing,checkpoint,snapshot"`
	Snapshot        int64     `json:"snapshot,omitempty" doc:"The seq of the snapshot it began with."`
	Fallback        string    `json:"fallback,omitempty" doc:"Why it could not begin with the task's snapshot."`
	MemoryBytes     int64     `json:"memory_bytes" doc:"Its newest grant."`
	PeakMemoryBytes int64     `json:"peak_memory_bytes"`
	StartedAt       time.Time `json:"started_at"`
	EndedAt         time.Time `json:"ended_at,omitzero"`
}

// MemorySample is how much anonymous and shared memory an attempt held, from
// this time until its next sample or its end.
type MemorySample struct {
	Attempt int       `json:"attempt"`
	Time    time.Time `json:"time"`
	Bytes   int64     `json:"bytes"`
}

// TaskPage is one page of a listing, newest task first.
type TaskPage struct {
	Tasks []Status `json:"tasks"`
	Next  string   `json:"next" doc:"The cursor of the next page; empty on the last."`
}

// Runner describes a live runner and its capacity.
type Runner struct {
	Name            string    `json:"name"`
	Driver          string    `json:"driver"`
	Queues          []string  `json:"queues" doc:"In priority order."`
	LocalImages     []string  `json:"local_images,omitempty" doc:"The folders from which it reads oci: and docker-archive: images."`
	MemoryBytes     int64     `json:"memory_bytes" doc:"The largest grant that it could give."`
	FreeMemoryBytes int64     `json:"free_memory_bytes"`
	MaxVMs          int       `json:"max_vms" doc:"Its limit, or if none is set, how many it could run just now."`
	VMs             int       `json:"vms"`
	MaxVMsPerOwner  int       `json:"max_vms_per_owner,omitempty" doc:"It starts nothing for an owner who has so many in the whole fleet."`
	SnapshotKind    string    `json:"snapshot_kind,omitempty" doc:"Runners of one kind restore each other's snapshots. It names the monitor, the processor and the key."`
	NoSnapshots     string    `json:"no_snapshots,omitempty" doc:"Why it takes no snapshots, if it does not."`
	Draining        bool      `json:"draining"`
	SeenAt          time.Time `json:"seen_at"`
}

// Identity is whom a server takes a caller for.
type Identity struct {
	Owner string `json:"owner" doc:"Whose token it is. Empty for an administrator."`
	Admin bool   `json:"admin" doc:"The caller sees every owner's work."`
	Token bool   `json:"token" doc:"The server needs a token. If not, every caller is an administrator."`
}
