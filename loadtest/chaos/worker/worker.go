// Package worker is the task that chaos runs, in real VMs and simulated ones alike.
//
// It takes a few steps, and checkpoints after each. Its state is a [StepLog], from
// which its files follow. It reports to a recorder, over a connection of its own,
// what it started from and which checkpoints were acknowledged.
package worker

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"
)

// Plan is a worker's input.
type Plan struct {
	// Recorder is the address to report to.
	Recorder string
	Steps    int
	// Pause comes before each step.
	Pause     time.Duration
	Behaviour Behaviour
	// At is how many steps are done when the Behaviour shows: from 1 to Steps-1.
	At int
}

// Behaviour is how a task misbehaves.
type Behaviour string

// The behaviours. With the empty one, the task just succeeds.
const (
	Fails     Behaviour = "fails"     // exits with FailCode, unless FixVariable is set
	Flakes    Behaviour = "flakes"    // exits with FlakeCode, unless it has just resumed
	Allocates Behaviour = "allocates" // needs allocateBytes of memory
	Hangs     Behaviour = "hangs"     // waits for SIGTERM
)

// The parameters of the behaviours.
const (
	FailCode      = 3
	FlakeCode     = 4
	FixVariable   = "FIXED"
	allocateBytes = 80 << 20
)

// brokenCode is the exit code after an error of the Guest or the recorder.
const brokenCode = 70

// Guest is what a worker needs of its VM.
type Guest interface {
	Getenv(name string) string
	// Start returns the input, and the state, which is nil at first.
	Start() (input, state []byte, err error)
	Stdout() io.Writer
	// Sleep returns false at SIGTERM.
	Sleep(d time.Duration) bool
	// Allocate uses this much memory for a moment, or dies trying.
	Allocate(bytes int)
	// Files reads the working folder, and Apply writes to it. Nil content deletes a file.
	Files() (Files, error)
	Apply(changes Files) error
	Progress(done, total int, message string) error
	Checkpoint(state []byte) error
	Result(document []byte) error
}

// Report is an attempt's own record of its start or of a checkpoint.
type Report struct {
	Task    string
	Attempt int
	// Acked is true for an acknowledged checkpoint, and false for the attempt's start.
	Acked   bool
	StepLog StepLog
	// Files is the Sum of the files found at the start.
	Files string `json:",omitempty"`
}

// Result is what a worker that succeeds reports.
type Result struct {
	Attempt int
	StepLog StepLog
}

type worker struct {
	Guest
	plan     Plan
	attempt  int
	steps    StepLog
	recorder net.Conn
}

// Run runs one attempt, and returns its exit code.
func Run(g Guest) int {
	code, err := (&worker{Guest: g}).run()
	if err != nil {
		_, _ = fmt.Fprintln(g.Stdout(), err) // the exit code tells in any case
		return brokenCode
	}
	return code
}

func (w *worker) run() (code int, err error) {
	if err := w.load(); err != nil {
		return 0, err
	}
	if w.recorder, err = w.dialRecorder(); err != nil {
		return 0, err
	}
	defer func() { _ = w.recorder.Close() }() // each report was confirmed
	files, err := w.Files()
	if err == nil {
		err = w.report(Report{Files: files.Sum()})
	}
	for resumedAt := len(w.steps); err == nil && len(w.steps) < w.plan.Steps; err = w.step() {
		if !w.Sleep(w.plan.Pause) {
			return 0, nil // which, after SIGTERM, must not pass for success
		}
		if code, ends := w.misbehave(resumedAt); ends {
			return code, nil
		}
	}
	if err != nil {
		return 0, err
	}
	return 0, w.finish()
}

// dialRecorder tries again, since a look-up times out while the runner is frozen or the VM paused.
func (w *worker) dialRecorder() (net.Conn, error) {
	for tries := 1; ; tries++ {
		conn, err := net.Dial("tcp", w.plan.Recorder)
		if err == nil || tries == 10 || !w.Sleep(time.Second) {
			return conn, err
		}
	}
}

func (w *worker) load() error {
	input, state, err := w.Start()
	if err == nil {
		err = json.Unmarshal(input, &w.plan)
	}
	if err == nil && state != nil {
		err = json.Unmarshal(state, &w.steps)
	}
	if err == nil {
		w.attempt, err = strconv.Atoi(w.Getenv("REKINDLE_ATTEMPT"))
	}
	return err
}

func (w *worker) misbehave(resumedAt int) (code int, ends bool) {
	if len(w.steps) != w.plan.At {
		return 0, false
	}
	switch w.plan.Behaviour {
	case Fails:
		return FailCode, w.Getenv(FixVariable) == ""
	case Flakes:
		return FlakeCode, resumedAt < w.plan.At
	case Hangs:
		return 0, !w.Sleep(24 * time.Hour)
	case Allocates:
		w.Allocate(allocateBytes)
	}
	return 0, false
}

func (w *worker) step() error {
	before := w.steps.Files()
	w.steps = append(w.steps, w.attempt)
	if err := w.Apply(w.steps.Files().since(before)); err != nil {
		return err
	}
	if err := w.Progress(len(w.steps), w.plan.Steps, ProgressMessage(w.attempt)); err != nil {
		return err
	}
	if err := w.Checkpoint(w.steps.encode()); err != nil {
		return err
	}
	if err := w.report(Report{Acked: true}); err != nil {
		return err
	}
	_, err := io.WriteString(w.Stdout(), Line(len(w.steps)))
	return err
}

// finish leaves a file that no checkpoint holds, as a task's report would be.
func (w *worker) finish() error {
	result, err := json.Marshal(Result{Attempt: w.attempt, StepLog: w.steps})
	if err == nil {
		err = w.Apply(w.steps.FinalFiles(w.attempt).since(w.steps.Files()))
	}
	if err != nil {
		return err
	}
	return w.Result(result)
}

// report returns once the recorder has the report.
func (w *worker) report(r Report) error {
	r.Task, r.Attempt, r.StepLog = w.Getenv("REKINDLE_TASK_ID"), w.attempt, w.steps
	err := json.NewEncoder(w.recorder).Encode(r)
	if err == nil {
		_, err = io.ReadFull(w.recorder, make([]byte, 1))
	}
	return err
}

// ProgressMessage is the message of an attempt's progress.
func ProgressMessage(attempt int) string { return fmt.Sprintf("attempt %d", attempt) }

// Line is what a worker prints after a step.
func Line(step int) string { return fmt.Sprintf("step %d\n", step) }
