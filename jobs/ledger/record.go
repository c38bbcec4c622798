package ledger

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Record is the small part of a task or a sandbox, which every change rewrites. A named image is one too, and so are a secret and a schedule.
type Record struct {
	ID string `json:"id"`
	// Incarnation is random, and tells apart the tasks that have had one id.
	Incarnation string `json:"incarnation"`
	// Round counts a user's retries of a task, or the times that a sandbox was woken. Each
	// round has its own work message and retry budgets.
	Round int `json:"round,omitempty"`
	// RoundStart is the index in Attempts of this round's first attempt.
	RoundStart int `json:"round_start,omitempty"`

	Owner       string            `json:"owner"`
	Queue       string            `json:"queue"`
	Tags        map[string]string `json:"tags,omitempty"`
	Blobs       []string          `json:"blobs,omitempty"`
	Traceparent string            `json:"traceparent,omitempty"`
	// Submission is the sequence of the NATS message that created it, if one did.
	Submission uint64 `json:"submission,omitempty"`

	State     schemas.State `json:"state"`
	Message   string        `json:"message,omitempty"`
	CreatedAt time.Time     `json:"created_at"`
	EndedAt   time.Time     `json:"ended_at,omitzero"`
	// Events is the seq of the newest event.
	Events int64 `json:"events"`

	// Memory is the running attempt's grant, or the next one's. NotBefore applies to the next.
	Memory    int64     `json:"memory"`
	NotBefore time.Time `json:"not_before,omitzero"`

	Stage Stage `json:"stage,omitempty"`
	// Priority and Arrival give a task its place in line.
	Priority int       `json:"priority,omitempty"`
	Arrival  time.Time `json:"arrival,omitzero"`
	// Pending are the tasks that have yet to succeed before it starts. Sources are those that it takes files from.
	Pending []string `json:"pending,omitempty"`
	Sources []string `json:"sources,omitempty"`
	// FailedNeed is the one of those for which it has failed.
	FailedNeed string `json:"failed_need,omitempty"`
	// Seated says that it counts towards the limit of its Concurrency.
	Concurrency schemas.Concurrency `json:"concurrency,omitzero"`
	Seated      bool                `json:"seated,omitempty"`

	Lineage Lineage `json:"lineage,omitzero"`
	// Waits are what its program waits for, with a VM or without.
	Waits []Wait `json:"waits,omitempty"`
	// Signals counts those that it was sent, by name.
	Signals map[string]int `json:"signals,omitempty"`

	// Receiver stands for the host of its webhook, if it has one.
	Receiver   string             `json:"receiver,omitempty"`
	Deliveries []schemas.Delivery `json:"deliveries,omitempty"`

	// Token identifies the one claim that may write, while there is a VM.
	Token           string        `json:"token,omitempty"`
	Lease           time.Duration `json:"lease,omitempty"`
	CancelRequested bool          `json:"cancel_requested,omitempty"`

	Attempts    []retry.Attempt `json:"attempts,omitempty"`
	ImageDigest string          `json:"image_digest,omitempty"`
	// Source is what a named image is, or what it was when this record's VM first used it.
	Source     ImageSource         `json:"source,omitzero"`
	Progress   *schemas.Progress   `json:"progress,omitempty"`
	Checkpoint *schemas.Checkpoint `json:"checkpoint,omitempty"`
	// StateSum is the SHA-256 of the state, once the task has committed one.
	StateSum string `json:"state_sum,omitempty"`
	// Taken counts the signals that the program had had when it committed that state, by name.
	Taken map[string]int `json:"taken,omitempty"`
	// Files belong to the last checkpoint. FinalFiles were saved at the end.
	Files      checkpoint.Ref `json:"files,omitempty"`
	FinalFiles checkpoint.Ref `json:"final_files,omitempty"`
	// Lenders are the scopes of other tasks whose objects those may name. The list only grows.
	Lenders []checkpoint.Scope `json:"lenders,omitempty"`

	// Snapshot is the newest. It is Stored for as long as an attempt may begin with it or build on it.
	Snapshot *schemas.Snapshot `json:"snapshot,omitempty"`
	Stored   *StoredSnapshot   `json:"stored,omitempty"`
	// Dropped says why it was given up, until an attempt has said so.
	Dropped string `json:"dropped,omitempty"`

	// Sandbox is set if the record is a sandbox's.
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	// Sealed is set if it is a secret's.
	Sealed *SealedSecret `json:"secret,omitempty"`
	// Timetable is set if it is a schedule's. ScheduledBy is the id of that record, in a task that it made.
	Timetable   Timetable `json:"timetable,omitzero"`
	ScheduledBy string    `json:"scheduled_by,omitempty"`
}

// Inactive reports whether the record is a task that has ended, or a sandbox with no VM.
// Nothing changes it until a user acts, and retention counts from EndedAt.
func (r *Record) Inactive() bool { return !r.EndedAt.IsZero() }

// IsTask reports whether the record is a task's.
func (r *Record) IsTask() bool { return r.kind() == Tasks }

func (r *Record) kind() Kind {
	switch {
	case strings.HasPrefix(r.ID, sandboxPrefix):
		return Sandboxes
	case strings.HasPrefix(r.ID, imagePrefix):
		return Images
	case strings.HasPrefix(r.ID, secretPrefix):
		return Secrets
	case strings.HasPrefix(r.ID, schedulePrefix):
		return Schedules
	}
	return Tasks
}

// Scope names the record's stored chunks.
func (r *Record) Scope() checkpoint.Scope {
	switch {
	case r.Sandbox == nil:
		return checkpoint.Scope{ID: r.ID, Incarnation: r.Incarnation}
	case r.Sandbox.Family != nil:
		return *r.Sandbox.Family
	}
	return checkpoint.Scope{ID: r.SandboxID(), Incarnation: sandboxScope + r.Incarnation}
}

// CheckpointSeq is the seq of the last checkpoint, or 0.
func (r *Record) CheckpointSeq() int64 {
	if r.Checkpoint == nil {
		return 0
	}
	return r.Checkpoint.Seq
}

// last is the newest attempt of this round, or nil.
func (r *Record) last() *retry.Attempt {
	if len(r.Attempts) == r.RoundStart {
		return nil
	}
	return &r.Attempts[len(r.Attempts)-1]
}

// Entry is a task or a sandbox as it was read at one moment: its record, and
// the large parts that are stored beside it. Its specs have their defaults filled in.
type Entry struct {
	Record
	VM schemas.VMSpec
	// TaskSpec includes any retry's overrides. It is zero for a sandbox, whose spec is in [Record.Sandbox].
	TaskSpec schemas.Task
	Result   json.RawMessage
	// LedgerID is the random id of the ledger that it was read from.
	LedgerID string
	// Now is when it was read, on Redis's clock.
	Now time.Time
	// Size is how many bytes were read.
	Size int
	// OfferNow says that the change which returned it has offered it, and that the caller must publish that.
	OfferNow bool

	rev      string
	leaseEnd time.Time
	lapsed   bool
	outbox   []string
	// published is the seq of an event that is known to be published, with all before it.
	published int64
}

// Status is the task as users see it.
func (e *Entry) Status() schemas.Status {
	s := schemas.Status{
		ID: e.ID, State: e.State, Message: e.Message, Result: e.Result, WaitsFor: e.waitsFor(), Parent: e.Lineage.Parent,
		Progress: e.Progress, Checkpoint: e.Checkpoint, Snapshot: e.Snapshot, Spec: e.TaskSpec, Deliveries: e.Deliveries,
		Attempts:    make([]schemas.Attempt, len(e.Attempts)),
		ImageDigest: e.ImageDigest, CreatedAt: e.CreatedAt, EndedAt: e.EndedAt,
	}
	for i, a := range e.Attempts {
		s.Attempts[i] = a.Attempt
		s.Attempts[i].BeganWith = cmp.Or(a.BeganWith, origin(a.ResumedFrom)) // format 1 did not store it
	}
	if last := e.last(); last != nil && e.State.Final() {
		s.ExitCode = last.ExitCode
	}
	if s.Advice, s.Cancelling = e.taskAdvice(), e.CancelRequested; s.Cancelling {
		s.Message = e.cancelling()
	}
	if e.State != schemas.StateRunning && e.State != schemas.StateSucceeded {
		s.NextMemoryBytes, s.WantedMemoryBytes = e.Memory, e.wanted()
	}
	if s.NextMemoryBytes > 0 && e.State.Final() {
		s.NextMemoryBytes = e.retryMemory(e.TaskSpec)
	}
	return s
}

// wanted is the memory that a task should get, ceiling aside, if it has run out at the size that it has. Otherwise it is 0.
func (r *Record) wanted() int64 {
	if n := len(r.Attempts); n > 0 && r.Attempts[n-1].Outcome == schemas.OutcomeOOM && r.Attempts[n-1].MemoryBytes == r.Memory {
		return r.Attempts[n-1].Wanted()
	}
	return 0
}

// retryMemory is the first grant of a retry that has this spec, and does not set memory.
func (r *Record) retryMemory(spec schemas.Task) int64 {
	return min(cmp.Or(r.wanted(), r.Memory), int64(spec.MaxMemory))
}

// QueuedEvent is the task's first event.
func (e *Entry) QueuedEvent() schemas.Event {
	return schemas.Event{
		Task: e.ID, Incarnation: e.Incarnation, Seq: 1, Time: e.CreatedAt,
		Type: schemas.EventQueued, Submission: e.Submission,
	}
}

// FinalEvent is the last event of a task in a final state.
func (e *Entry) FinalEvent() schemas.Event {
	event := schemas.Event{
		Task: e.ID, Incarnation: e.Incarnation, Seq: e.Events, Time: e.EndedAt, Attempt: len(e.Attempts),
		Type: schemas.EventType(e.State), Message: e.Message, Result: e.Result,
	}
	if last := e.last(); last != nil {
		event.Outcome, event.ExitCode = last.Outcome, last.ExitCode
	}
	return event
}
