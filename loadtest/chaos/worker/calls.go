package worker

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Call is what a parent asks of its runner before a step.
type Call struct {
	Verb proto.Verb
	// Name is the key of the child to spawn or to fetch from, or the name of a signal.
	Name string `json:",omitempty"`
	// Child is the plan of the one to spawn.
	Child *Plan `json:",omitempty"`
	// Duration is that of a sleep, or a receive's timeout, where zero is none.
	Duration time.Duration `json:",omitempty"`
}

// Workflow is the part of a [Guest] that makes calls. Those that wait return [ErrTerminated] at SIGTERM.
type Workflow interface {
	Spawn(key string, file []byte) (id string, _ error)
	Wait(ids []string) (states []string, _ error)
	Fetch(id, name, dest string) error
	// Receive returns [TimedOut] if it does.
	Receive(name string, timeout time.Duration) (string, error)
	SleepFor(d time.Duration) error
	ReadFile(name string) ([]byte, error)
}

// ErrTerminated ends a call at SIGTERM.
var ErrTerminated = errors.New("terminated")

// The answers of calls that have brought nothing. The reason follows Refused.
const (
	TimedOut = "timed out"
	Refused  = "refused: "
)

// Other tasks' files go outside the working folder, which must follow from the steps alone.
const (
	GivenPath   = "/tmp/given"
	fetchedPath = "/tmp/fetched"
)

// call makes the next step's call, if it has one. It returns false at SIGTERM.
func (w *worker) call() (answer string, ok bool) {
	if len(w.steps) >= len(w.plan.Calls) {
		return "", true
	}
	answer, err := w.ask(w.plan.Calls[len(w.steps)])
	if err != nil {
		answer = Refused + err.Error()
	}
	return answer, !errors.Is(err, ErrTerminated)
}

func (w *worker) ask(c Call) (string, error) {
	switch c.Verb {
	case proto.Spawn:
		return w.Spawn(c.Name, childFile(*c.Child))
	case proto.Wait:
		states, err := w.Wait(w.children(""))
		return strings.Join(states, " "), err
	case proto.Fetch:
		if err := w.Fetch(w.children(c.Name)[0], StepsFile, fetchedPath); err != nil {
			return "", err
		}
		data, err := w.ReadFile(fetchedPath)
		return string(data), err
	case proto.Receive:
		return w.Receive(c.Name, c.Duration)
	}
	return "", w.SleepFor(c.Duration)
}

func childFile(plan Plan) []byte {
	file, _ := json.Marshal(map[string]any{"input": plan, "retry_on_exit": []int{FlakeCode}}) // plain values
	return file
}

// children returns the id that each spawn so far has returned for a key, or for any if that is empty.
func (w *worker) children(key string) (ids []string) {
	for i, step := range w.steps {
		if c := w.plan.Calls[i]; c.Verb == proto.Spawn && (key == "" || c.Name == key) {
			ids = append(ids, step.Answer)
		}
	}
	return ids
}
