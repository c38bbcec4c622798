// Package worker is the task that chaos runs, in real VMs and simulated ones alike.
//
// It takes a few steps, and checkpoints after each. Its state is a [Trail], from
// which its files follow. It tells a witness, over a connection of its own, what
// it started from and which checkpoints were acknowledged.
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
	// Witness is the address to testify to.
	Witness string
	Steps   int
	// Pause comes before each step.
	Pause   time.Duration
	Trouble Trouble
	// At is how many steps are done when the trouble comes: from 1 to Steps-1.
	At int
}

// Trouble is what goes wrong in a task.
type Trouble string

// The troubles. The empty one is none.
const (
	Fails   Trouble = "fails"   // exits with FailCode, unless FixVariable is set
	Flakes  Trouble = "flakes"  // exits with FlakeCode, unless it has just resumed
	Hoards  Trouble = "hoards"  // needs hoardBytes of memory
	Lingers Trouble = "lingers" // waits for SIGTERM
)

// The particulars of the troubles.
const (
	FailCode    = 3
	FlakeCode   = 4
	FixVariable = "FIXED"
	hoardBytes  = 80 << 20
)

// brokenCode says that the worker's world has failed it.
const brokenCode = 70

// Guest is a worker's world.
type Guest interface {
	Getenv(name string) string
	// Start returns the input, and the state, which is nil at first.
	Start() (input, state []byte, err error)
	Stdout() io.Writer
	// Sleep returns false at SIGTERM.
	Sleep(d time.Duration) bool
	// Hoard uses this much memory for a moment, or dies trying.
	Hoard(bytes int)
	// Files reads the working folder, and Apply writes to it. Nil content deletes a file.
	Files() (Files, error)
	Apply(changes Files) error
	Progress(done, total int, message string) error
	Checkpoint(state []byte) error
	Result(document []byte) error
}

// Note is one piece of testimony.
type Note struct {
	Task    string
	Attempt int
	// Acked is true for an acknowledged checkpoint, and false for the attempt's start.
	Acked bool
	Trail Trail
	// Files is the Sum of the files found at the start.
	Files string `json:",omitempty"`
}

// Result is what a worker that succeeds reports.
type Result struct {
	Attempt int
	Trail   Trail
}

type worker struct {
	Guest
	plan    Plan
	attempt int
	trail   Trail
	witness net.Conn
}

// Run plays one attempt, and returns its exit code.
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
	if w.witness, err = w.dialWitness(); err != nil {
		return 0, err
	}
	defer func() { _ = w.witness.Close() }() // each note was confirmed
	files, err := w.Files()
	if err == nil {
		err = w.testify(Note{Files: files.Sum()})
	}
	for resumedAt := len(w.trail); err == nil && len(w.trail) < w.plan.Steps; err = w.step() {
		if !w.Sleep(w.plan.Pause) {
			return 0, nil // which, after SIGTERM, must not pass for success
		}
		if code, ends := w.trouble(resumedAt); ends {
			return code, nil
		}
	}
	if err != nil {
		return 0, err
	}
	return 0, w.finish()
}

// dialWitness tries again, since a look-up times out while the runner is frozen or the VM paused.
func (w *worker) dialWitness() (net.Conn, error) {
	for tries := 1; ; tries++ {
		conn, err := net.Dial("tcp", w.plan.Witness)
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
		err = json.Unmarshal(state, &w.trail)
	}
	if err == nil {
		w.attempt, err = strconv.Atoi(w.Getenv("REKINDLE_ATTEMPT"))
	}
	return err
}

func (w *worker) trouble(resumedAt int) (code int, ends bool) {
	if len(w.trail) != w.plan.At {
		return 0, false
	}
	switch w.plan.Trouble {
	case Fails:
		return FailCode, w.Getenv(FixVariable) == ""
	case Flakes:
		return FlakeCode, resumedAt < w.plan.At
	case Lingers:
		return 0, !w.Sleep(24 * time.Hour)
	case Hoards:
		w.Hoard(hoardBytes)
	}
	return 0, false
}

func (w *worker) step() error {
	before := w.trail.Files()
	w.trail = append(w.trail, w.attempt)
	if err := w.Apply(w.trail.Files().since(before)); err != nil {
		return err
	}
	if err := w.Progress(len(w.trail), w.plan.Steps, Signature(w.attempt)); err != nil {
		return err
	}
	if err := w.Checkpoint(w.trail.encode()); err != nil {
		return err
	}
	if err := w.testify(Note{Acked: true}); err != nil {
		return err
	}
	_, err := io.WriteString(w.Stdout(), Line(len(w.trail)))
	return err
}

// finish leaves a file that no checkpoint holds, as a task's report would be.
func (w *worker) finish() error {
	result, err := json.Marshal(Result{Attempt: w.attempt, Trail: w.trail})
	if err == nil {
		err = w.Apply(w.trail.FinalFiles(w.attempt).since(w.trail.Files()))
	}
	if err != nil {
		return err
	}
	return w.Result(result)
}

// testify returns once the witness has the note.
func (w *worker) testify(note Note) error {
	note.Task, note.Attempt, note.Trail = w.Getenv("REKINDLE_TASK_ID"), w.attempt, w.trail
	err := json.NewEncoder(w.witness).Encode(note)
	if err == nil {
		_, err = io.ReadFull(w.witness, make([]byte, 1))
	}
	return err
}

// Signature is the message of an attempt's progress.
func Signature(attempt int) string { return fmt.Sprintf("attempt %d", attempt) }

// Line is what a worker prints after a step.
func Line(step int) string { return fmt.Sprintf("step %d\n", step) }
