package schemas

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"strings"
	"time"
)

const (
	// ScheduleTag is the tag under which a schedule's tasks have its id.
	ScheduleTag = "schedule"
	// MaxSchedules is how many one owner may have.
	MaxSchedules = 1000
	maxCron      = 512
)

// Overlap says what a due time does while an earlier task of its schedule has not ended.
type Overlap string

// The rules for overlap.
const (
	OverlapSkip  Overlap = "skip"  // it makes no task
	OverlapQueue Overlap = "queue" // its task waits for that one, unless another does already
	OverlapAllow Overlap = "allow"
)

// ScheduleSpec says which task to submit, and when.
type ScheduleSpec struct {
	Cron     string  `json:"cron" doc:"Five fields, or six with seconds first; or @hourly, @daily, @weekly, @monthly, @yearly or @every DURATION."`
	Timezone string  `json:"timezone,omitempty" doc:"A zone such as Europe/Berlin. Default: UTC."`
	Overlap  Overlap `json:"overlap,omitempty" enum:"skip,queue,allow" doc:"What a due time does while an earlier task has not ended. Default: skip."`
	Task     Task    `json:"task" doc:"It has no id and no start_at."`
}

// Schedule is a schedule's spec, and where it stands.
type Schedule struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	ScheduleSpec
	Paused    bool      `json:"paused"`
	NextAt    time.Time `json:"next_at,omitzero" doc:"The next due time. Absent while it is paused."`
	LastDueAt time.Time `json:"last_due_at,omitzero"`
	LastTask  string    `json:"last_task,omitempty" doc:"The id of the newest task that it made."`
	Message   string    `json:"message,omitempty" doc:"Why the last due time has made no task."`
	CreatedAt time.Time `json:"created_at"`
}

// SchedulePage is one page of a listing, newest first.
type SchedulePage struct {
	Schedules []Schedule `json:"schedules"`
	Next      string     `json:"next" doc:"The cursor of the next page; empty on the last."`
}

// WithDefaults returns s with its defaults filled in, and its task's.
func (s ScheduleSpec) WithDefaults() ScheduleSpec {
	s.Cron = strings.Join(strings.Fields(s.Cron), " ")
	s.Timezone, s.Overlap, s.Task = cmp.Or(s.Timezone, "UTC"), cmp.Or(s.Overlap, OverlapSkip), s.Task.WithDefaults()
	return s
}

// TaskOf returns the task that the schedule of an id submits, without an id of its own.
func (s ScheduleSpec) TaskOf(id string) Task {
	t := s.Task
	t.Tags = map[string]string{}
	maps.Copy(t.Tags, s.Task.Tags)
	t.Tags[ScheduleTag] = id
	if s.Overlap == OverlapQueue {
		t.Concurrency = Concurrency{Key: "schedule:" + id, Limit: 1}
	}
	return t
}

// ValidateScheduleID returns a [*FieldError] unless a schedule can have that id.
func ValidateScheduleID(id string) error {
	if !ValidID(id) {
		return invalid("id", "%s is not allowed; %s", quote(id), nameRule)
	}
	return nil
}

// Validate returns a [*FieldError] for the first thing wrong with s. What its
// expression and its zone mean is left to the server, which has the zones.
func (s ScheduleSpec) Validate() error {
	switch overlap := cmp.Or(s.Overlap, OverlapSkip); {
	case strings.TrimSpace(s.Cron) == "":
		return invalid("cron", `is required, for example "30 6 * * MON-FRI"`)
	case overlap != OverlapSkip && overlap != OverlapQueue && overlap != OverlapAllow:
		return invalid("overlap", `%s is not "skip", "queue" or "allow"`, quote(string(overlap)))
	case s.Task.ID != "":
		return invalid("task.id", "each task is named after its schedule and its due time; leave this out")
	case !s.Task.StartAt.IsZero():
		return invalid("task.start_at", "each task starts at its due time; leave this out")
	case overlap == OverlapQueue && s.Task.Concurrency.Key != "":
		return invalid("task.concurrency", `overlap "queue" sets a key of its own; use "allow" with this one`)
	}
	err := s.TaskOf("id").Validate()
	if fault, ok := errors.AsType[*FieldError](err); ok {
		fault.Field = strings.TrimSuffix("task."+fault.Field, ".")
	}
	return cmp.Or(checkText("cron", s.Cron, maxCron), checkText("timezone", s.Timezone, maxFileName), err)
}

// ParseSchedule is [ParseSandbox] for a schedule.
func ParseSchedule(data []byte) (ScheduleSpec, error) {
	return parseOne(data, "a schedule", `{"cron": "@daily", "task": {"image": "alpine"}}`, (*decoder).schedule)
}

func (d *decoder) schedule(source field) (s ScheduleSpec) {
	d.record(source, setters{
		"cron":     func(f field) { s.Cron = d.text(f) },
		"timezone": func(f field) { s.Timezone = strings.TrimSpace(d.text(f)) },
		"overlap":  func(f field) { s.Overlap = Overlap(d.keyword(f, `"skip", "queue" or "allow"`)) },
		"task": func(f field) {
			if d.expect(f, mapping, "a map of a task's fields") {
				var vm VMSpec
				d.record(f, d.taskFields(&s.Task, &vm))
				s.Task.SetVM(vm)
			}
		},
	})
	d.report(s.Validate())
	return s
}

// ParseOwner reads whose schedule a message is about. Empty text names no one.
func ParseOwner(data []byte) (string, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return "", nil
	}
	return parseOne(data, "the body", `{"owner": "alice"}`, func(d *decoder, source field) (owner string) {
		d.record(source, setters{"owner": func(f field) { owner = d.text(f) }})
		return owner
	})
}
