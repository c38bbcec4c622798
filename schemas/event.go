package schemas

import (
	"encoding/json"
	"time"
)

// EventType says what an event reports.
type EventType string

// The types of event.
const (
	EventQueued     EventType = "queued"
	EventStarted    EventType = "started"
	EventProgress   EventType = "progress"
	EventCheckpoint EventType = "checkpoint"
	EventSnapshot   EventType = "snapshot"
	EventGrew       EventType = "grew"
	EventRetrying   EventType = "retrying"
	EventWaiting    EventType = "waiting"
	EventWarning    EventType = "warning"
	EventCancelling EventType = "cancelling"
	EventSucceeded  EventType = "succeeded"
	EventFailed     EventType = "failed"
	EventCancelled  EventType = "cancelled"
	EventRejected   EventType = "rejected"
)

// Final reports whether an event of this type puts its task in a final state.
func (t EventType) Final() bool { return State(t).Final() }

// Event is one thing that happened to a task.
type Event struct {
	Task        string    `json:"task"`
	Incarnation string    `json:"incarnation,omitempty" doc:"Tells apart tasks that reused one id."`
	Seq         int64     `json:"seq" doc:"Rises within a task; a repeat is the same event. 0 on rejected."`
	Time        time.Time `json:"time"`
	Attempt     int       `json:"attempt"`
	Type        EventType `json:"type" enum:"queued,started,progress,checkpoint,snapshot,grew,retrying,waiting,warning,cancelling,succeeded,failed,cancelled,rejected"`

	Message     string          `json:"message,omitempty"`
	Submission  uint64          `json:"submission,omitempty" doc:"On queued and rejected: the sequence that JetStream acknowledged."`
	Done        *int64          `json:"done,omitempty" doc:"On progress."`
	Total       *int64          `json:"total,omitempty" doc:"On progress."`
	Checkpoint  int64           `json:"checkpoint,omitempty" doc:"The checkpoint's seq. On started: the one resumed from."`
	Snapshot    int64           `json:"snapshot,omitempty" doc:"The snapshot's seq. On started: the one that the attempt begins with."`
	Runner      string          `json:"runner,omitempty" doc:"On started."`
	MemoryBytes int64           `json:"memory_bytes,omitempty" doc:"On started and grew: the grant. On retrying: the next attempt's."`
	Outcome     Outcome         `json:"outcome,omitempty" enum:"succeeded,exit,oom,stalled,lost,drained,suspended,setup,timeout,cancelled" doc:"On retrying, waiting and final events: how the attempt ended."`
	ExitCode    *int            `json:"exit_code,omitempty"`
	Result      json.RawMessage `json:"result,omitempty" doc:"On succeeded."`
}

// Output is a piece of what a task wrote.
type Output struct {
	Attempt int    `json:"attempt"`
	Stream  string `json:"stream" enum:"stdout,stderr"`
	Data    []byte `json:"data"`
	// Cursor rises within a task. A reader that gives it back gets what follows.
	Cursor  uint64 `json:"cursor"`
	Offset  int64  `json:"offset,omitempty" doc:"How many bytes the task had written by the end of this piece, in all its attempts."`
	Lost    int64  `json:"lost,omitempty" doc:"How many bytes before this piece are no longer kept. At the end, a piece with no data says so."`
	Repeats int64  `json:"repeats,omitempty" doc:"On an attempt's first piece: how many bytes before it were written after the snapshot that the attempt began with. The task now does that work again."`
}

// The values of [Output.Stream].
const (
	Stdout = "stdout"
	Stderr = "stderr"
)
