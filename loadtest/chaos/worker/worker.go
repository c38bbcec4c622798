// Package worker is the task that chaos runs, in real VMs and simulated ones alike.
//
// It takes a few steps, and may checkpoint after some. Its state is a [StepLog], from
// which its files follow. It reports its start and each step twice: to a recorder, over
// a connection that avoids the stores, and in its output.
package worker

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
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
	// CheckpointEvery is how many steps come before each checkpoint. Zero is never.
	CheckpointEvery int
	// Pause comes before each step.
	Pause     time.Duration
	Behaviour Behaviour
	// At is how many steps are done when the Behaviour shows: from 1 to Steps-1.
	At int
	// Needs is how many bytes of memory it Grows or Overflows to.
	Needs int `json:",omitempty"`
	// Calls make it a parent. It has one for each step.
	Calls []Call `json:",omitempty"`
	// Key is the one under which it is spawned, if it is a child.
	Key string `json:",omitempty"`
}

// Checkpoints is how many checkpoints it has made after that many steps.
func (p Plan) Checkpoints(steps int) int {
	if p.CheckpointEvery == 0 {
		return 0
	}
	return steps / p.CheckpointEvery
}

// Behaviour is how a task misbehaves.
type Behaviour string

// The behaviours. With the empty one, the task just succeeds.
const (
	Fails     Behaviour = "fails"     // exits with FailCode, unless FixVariable is set
	Flakes    Behaviour = "flakes"    // exits with FlakeCode, in its first process
	Grows     Behaviour = "grows"     // holds the memory that it Needs, from then on
	Overflows Behaviour = "overflows" // Needs more than its ceiling, in its first process
	Hangs     Behaviour = "hangs"     // waits for SIGTERM
)

// The parameters of the behaviours.
const (
	FailCode    = 3
	FlakeCode   = 4
	FixVariable = "FIXED"
)

// brokenCode is the exit code after an error of the Guest or the recorder.
const brokenCode = 70

// Guest is what a worker needs of its VM.
type Guest interface {
	Workflow
	Getenv(name string) string
	// Start returns the input, and the state, which is nil at first.
	Start() (input, state []byte, err error)
	Stdout() io.Writer
	// Sleep returns false at SIGTERM.
	Sleep(d time.Duration) bool
	// Allocate holds this much memory in all, or dies trying.
	Allocate(bytes int)
	// Heap is for a simulated guest, whose restore runs the worker anew. It holds what
	// the worker needs to go on from a Sleep, an Allocate or a wait. A real guest returns nil.
	Heap() *[]byte
	// Files reads the working folder, and Apply writes to it. Nil content deletes a file.
	Files() (Files, error)
	Apply(changes Files) error
	Progress(done, total int, message string) error
	Checkpoint(state []byte) error
	Result(document []byte) error
}

// Report is a process's own record of its start or of a step.
type Report struct {
	Task    string
	Process int
	Start   bool `json:",omitempty"`
	// Acked says that the step's checkpoint has returned.
	Acked   bool `json:",omitempty"`
	StepLog StepLog
	// Files is the Sum of the files that it found then.
	Files string
	// Given is what it found at [GivenPath] at its start.
	Given string `json:",omitempty"`
}

// Result is what a worker that succeeds reports.
type Result struct {
	Process int
	StepLog StepLog
}

type worker struct {
	Guest
	plan    Plan
	process int
	steps   StepLog
}

// Run runs one process, and returns its exit code.
func Run(g Guest) int {
	code, err := (&worker{Guest: g}).run()
	if err != nil {
		_, _ = fmt.Fprintln(g.Stdout(), err) // the exit code tells in any case
		return brokenCode
	}
	return code
}

func (w *worker) run() (code int, err error) {
	restored, err := w.load()
	if err == nil && !restored {
		given, _ := w.ReadFile(GivenPath) // the checker knows whether there should be one
		err = w.report(Report{Start: true, Given: string(given)})
	}
	for err == nil && len(w.steps) < w.plan.Steps {
		if heap := w.Heap(); heap != nil {
			*heap = w.steps.encode()
		}
		if w.Allocate(w.needs()); !w.Sleep(w.plan.Pause) {
			return 0, nil // which, after SIGTERM, must not pass for success
		}
		if code, ends := w.misbehave(); ends {
			return code, nil
		}
		answer, ok := w.call()
		if !ok {
			return 0, nil
		}
		err = w.step(answer)
	}
	if err != nil {
		return 0, err
	}
	return 0, w.finish()
}

func (w *worker) load() (restored bool, _ error) {
	input, state, err := w.Start()
	if heap := w.Heap(); heap != nil && *heap != nil {
		state, restored = *heap, true
	}
	if err == nil {
		err = json.Unmarshal(input, &w.plan)
	}
	if err == nil && state != nil {
		err = json.Unmarshal(state, &w.steps)
	}
	if err == nil {
		w.process, err = strconv.Atoi(w.Getenv("REKINDLE_ATTEMPT"))
	}
	return restored, err
}

// needs is how much memory it must hold for the next step.
func (w *worker) needs() int {
	if len(w.steps) < w.plan.At || w.plan.Behaviour == Overflows && w.process > 1 {
		return 0
	}
	return w.plan.Needs
}

func (w *worker) misbehave() (code int, ends bool) {
	if len(w.steps) != w.plan.At {
		return 0, false
	}
	switch w.plan.Behaviour {
	case Fails:
		return FailCode, w.Getenv(FixVariable) == ""
	case Flakes:
		return FlakeCode, w.process == 1
	case Hangs:
		return 0, !w.Sleep(24 * time.Hour)
	}
	return 0, false
}

func (w *worker) step(answer string) error {
	before, step := w.steps.Files(), Step{Process: w.process, Nonce: nonce(), Answer: answer}
	w.steps = append(w.steps, step)
	if err := w.Apply(w.steps.Files().since(before)); err != nil {
		return err
	}
	if err := w.Progress(len(w.steps), w.plan.Steps, step.String()); err != nil {
		return err
	}
	due := w.plan.Checkpoints(len(w.steps)) > w.plan.Checkpoints(len(w.steps)-1)
	if due {
		if err := w.Checkpoint(w.steps.encode()); err != nil {
			return err
		}
	}
	return w.report(Report{Acked: due})
}

// nonce asks the kernel, since a generator in the process would be restored with it.
func nonce() uint32 {
	var random [4]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	return binary.LittleEndian.Uint32(random[:])
}

// finish leaves a file that no checkpoint holds, as a task's report would be.
func (w *worker) finish() error {
	result, err := json.Marshal(Result{Process: w.process, StepLog: w.steps})
	if err == nil {
		err = w.Apply(w.steps.FinalFiles(w.process).since(w.steps.Files()))
	}
	if err != nil {
		return err
	}
	return w.Result(result)
}

// report prints a report, once the recorder has it.
func (w *worker) report(r Report) error {
	files, err := w.Files()
	if err != nil {
		return err
	}
	r.Task, r.Process, r.StepLog, r.Files = w.Getenv("REKINDLE_TASK_ID"), w.process, w.steps, files.Sum()
	// A restore resets the connection, and a look-up times out while the runner is frozen or the VM paused.
	for tries := 1; ; tries++ {
		if err = w.send(r.Line()); err == nil {
			_, err = io.WriteString(w.Stdout(), r.Line())
			return err
		} else if tries == 10 {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (w *worker) send(line string) error {
	conn, err := net.Dial("tcp", w.plan.Recorder)
	if err != nil {
		return err
	}
	if _, err = io.WriteString(conn, line); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return errors.Join(err, conn.Close())
}

// Line is the report as it is sent and printed.
func (r Report) Line() string {
	text, _ := json.Marshal(r) // plain values
	return string(text) + "\n"
}
