// Package task is the policy of a task's attempt: run one command to its end, store
// what it prints and reports, stop it when it must stop, and save its files.
package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// smallResult is the size up to which a result is taken even from an owner who is over their share.
const smallResult = 4 << 10

// Run runs an attempt of a task, and returns the task as that left it.
func Run(ctx context.Context, a *attempt.Attempt) (*ledger.Entry, error) {
	a.Log = a.Log.With("attempt", a.Claim.Attempt())
	c := &command{Attempt: a, taskSpec: a.Claim.Entry.TaskSpec, stall: &stallTimer{clock: a.Lease}, memory: &memorySeries{began: a.Began}}
	c.requests = newRequests(a, c.stall)
	// RateLimitWait is zero: a task waits for a registry in the queue, where it takes no memory.
	return a.Run(ctx, attempt.Policy{
		Env: map[string]string{"REKINDLE_TASK_ID": a.Spec.ID, "REKINDLE_ATTEMPT": strconv.Itoa(a.Claim.Attempt())},
		Run: c.run, ServesRequests: true,
	})
}

// command supervises a task's command.
type command struct {
	*attempt.Attempt
	taskSpec schemas.Task
	stall    *stallTimer
	memory   *memorySeries
	output   *output
	requests *requests
	result   atomic.Pointer[json.RawMessage]
	// wants is the grant that the task has left its runner for.
	wants int64
	// waits are what it has left to wait for.
	waits []ledger.Wait
}

func (c *command) run(ctx context.Context) ledger.Ending {
	from, err := c.restored()
	if err != nil {
		return c.Failure(ctx, err)
	}
	c.output = startOutput(ctx, c.Attempt, c.stall, from)
	ending, alive := c.supervise(ctx)
	written := c.output.close()
	if ending.Outcome == schemas.OutcomeOOM {
		ending.LargestRunner = c.LargestRunner(ctx)
	}
	if err := disk.HasRoom(c.Host.ScratchDir); err != nil && ending.Outcome == schemas.OutcomeExit {
		// The command saw the host's full disk as I/O errors, so the exit is not its fault.
		ending.Outcome, ending.Message = schemas.OutcomeLost, "on its runner, "+err.Error()
	}
	if alive {
		ending = c.saveAtEnd(ctx, ending)
	}
	ending.OutputEnd = written
	return ending
}

// supervise runs the command to its end. If the guest has outlived the
// command, alive is true and its files can still be saved.
func (c *command) supervise(ctx context.Context) (_ ledger.Ending, alive bool) {
	running, end := c.Steps.Enter(ctx, telemetry.Run)
	defer end(nil) // the attempt's outcome says how it went
	process, err := c.start(running)
	if err != nil {
		return c.Failure(ctx, err), false
	}
	began := c.Lease.Held()
	exit, stopped, err := c.wait(ctx, process)

	ending := c.exited(exit)
	if err != nil && !errors.Is(err, errLeft) {
		ending = c.Failure(ctx, err)
	} else if err != nil {
		ending = ledger.Ending{PeakMemory: c.memory.peak(), Wants: c.wants, Waits: c.waits}
	}
	if ending.Disturbed = c.Disturbed; stopped != nil {
		ending.Outcome, ending.Message = stopped.Outcome, stopped.Message
	}
	if result := c.result.Load(); result != nil {
		ending.Result = *result
	}
	if exit.OOM {
		c.memory.add(exit.PeakMemory) // the kill comes between two samples
	}
	ending.Ran, ending.Memory = c.Lease.Held()-began, c.memory.unsaved()
	return ending, err == nil
}

// exited classifies the end of a command that the runner did not stop.
func (c *command) exited(exit vm.Exit) ledger.Ending {
	e := ledger.Ending{Outcome: schemas.OutcomeSucceeded, ExitCode: &exit.Code, PeakMemory: exit.PeakMemory}
	switch {
	case exit.OOM:
		e.Outcome, e.Message = schemas.OutcomeOOM, fmt.Sprintf("ran out of memory at %s", schemas.Size(c.VM.Grant()))
	case exit.Code != 0:
		e.Outcome, e.Message = schemas.OutcomeExit, fmt.Sprintf("exited with code %d", exit.Code)
	}
	return e
}

func (c *command) start(ctx context.Context) (process *vm.Process, err error) {
	starting, done := c.UntilStopped(ctx)
	defer done()
	starting, started := c.Within(starting, c.TransferTimeout(), "the command did not start")
	defer started()
	if err := c.Lease.Await(starting); err != nil {
		return nil, err
	}
	cmd := vm.Command{
		Entrypoint: c.taskSpec.Entrypoint, Args: c.taskSpec.Command, OOMGroup: c.taskSpec.OnOOM != schemas.OOMProcess,
		Stdout: c.output.stdout, Stderr: c.output.stderr,
		Hooks: vm.Hooks{
			Checkpoint: func(call context.Context, state []byte) error {
				defer c.stall.hold()()
				taken, err := c.requests.takenSignals(call)
				if err != nil {
					return err
				}
				return c.Checkpoints.CommitStateAndSignals(ctx, call, state, taken)
			},
			Progress: func(done, total int64, message string) {
				c.stall.reset()
				c.Reports.Progress(schemas.Progress{Done: done, Total: total, Message: message})
			},
			Result: func(result []byte) error { return c.setResult(ctx, result) },
			Memory: c.memory.add,
			ChildOOM: func() {
				c.Reports.Warn(fmt.Sprintf("a process ran out of memory at %s and was killed", schemas.Size(c.VM.Grant())))
			},
		},
	}
	if c.Restored != nil {
		process, err = c.VM.Adopt(starting, c.Restored.Processes[0], cmd)
	} else {
		process, err = c.VM.Run(starting, cmd)
	}
	return process, attempt.CauseOr(starting, err)
}

func (c *command) setResult(ctx context.Context, result []byte) error {
	if result = c.Mask.Bytes(result); !json.Valid(result) || len(result) > schemas.MaxResultBytes {
		return errors.New("the result is not JSON of at most 512 KiB, once secrets are masked")
	}
	// The end of a task is always recorded, so this is the moment to refuse. In an outage, the result is taken.
	if len(result) > smallResult {
		if err := c.Host.Backend.Ledger.CheckSpace(ctx, c.Spec.Owner, len(result)); errors.Is(err, ledger.ErrFull) {
			return err
		}
	}
	c.result.Store((*json.RawMessage)(&result))
	return nil
}

// errLeft is how a command ends that lives on in a snapshot.
var errLeft = errors.New("the command has left in a snapshot")

// wait waits for the command to end, and ends it if there is reason to.
func (c *command) wait(ctx context.Context, process *vm.Process) (exit vm.Exit, stopped *attempt.Stop, err error) {
	running, ended := context.WithCancelCause(ctx)
	noRoom, left := make(chan int64, 1), false
	var helpers sync.WaitGroup
	helpers.Go(func() { c.checkpointOnTimer(ctx, running) })
	helpers.Go(func() { c.memory.saveOnTimer(running, c.Claim) })
	helpers.Go(func() { c.requests.serve(ctx, running) })
	grow := func(after time.Duration) {
		helpers.Go(func() {
			select {
			case <-running.Done():
			case <-time.After(after):
				if wants := c.Grow(ctx, running); wants > 0 {
					noRoom <- wants
				}
			}
		})
	}
	grow(0)
	helpers.Go(func() {
		if stopped, left = c.awaitReasonToStop(ctx, running, noRoom, grow); stopped != nil && !left {
			c.terminate(running, process, stopped)
			ended(errors.New("the guest ignored SIGKILL"))
		}
	})
	exit, err = process.Wait(running)
	err = attempt.CauseOr(running, err)
	ended(nil)
	if helpers.Wait(); left {
		err = errLeft
	}
	return exit, stopped, err
}

// awaitReasonToStop takes snapshots meanwhile. It returns nil if the command ends by itself
// first. left says that the VM is gone already, and that the task goes on from its snapshot.
func (c *command) awaitReasonToStop(ctx, running context.Context, noRoom <-chan int64, grow func(after time.Duration)) (_ *attempt.Stop, left bool) {
	timedOut := c.Lease.After(running, c.Claim.TimeLeft())
	stalled := c.stall.stalled(running, time.Duration(c.taskSpec.StallTimeout))
	stopTimer := c.startSnapshotTimer(ctx, running)
	defer func() { stopTimer() }()
	onlyWaits, refused := make(chan sample), make(chan error, 1)
	defer attempt.Background(running, func(running context.Context) { c.watchWaits(running, onlyWaits, refused) })()
	for failedMoves := 0; ; {
		select {
		case <-running.Done():
			return nil, false
		case <-c.Cancelled():
			return attempt.ErrCancelled, false
		case <-timedOut:
			return &attempt.Stop{Outcome: schemas.OutcomeTimeout, Message: fmt.Sprintf("ran for its whole timeout of %s", c.taskSpec.Timeout)}, false
		case <-stalled:
			return &attempt.Stop{Outcome: schemas.OutcomeStalled, Message: fmt.Sprintf("no output, progress or checkpoint for %s", c.taskSpec.StallTimeout)}, false
		case <-c.Draining():
			stopTimer()
			return c.drain(ctx, running)
		case quiet := <-onlyWaits:
			stopTimer()
			suspended, err := c.suspend(ctx, running, quiet)
			if err == nil {
				return suspended, true
			}
			refused <- err
			stopTimer = c.startSnapshotTimer(ctx, running)
		case wants := <-noRoom:
			stopTimer()
			moved, err := c.move(ctx, running, wants)
			if err == nil {
				return moved, true
			}
			if failedMoves++; errors.As(err, new(immovable)) || failedMoves == moveTries {
				c.stay(running, err)
			} else {
				c.Stay()
				grow(time.Second << (failedMoves - 1))
			}
			stopTimer = c.startSnapshotTimer(ctx, running)
		}
	}
}

// terminate signals the command, and returns once it has ended or should have.
func (c *command) terminate(running context.Context, process *vm.Process, why *attempt.Stop) {
	send := func(signal syscall.Signal, timeout time.Duration) {
		ctx, done := c.Within(running, timeout, "no exit")
		defer done()
		_ = process.Signal(ctx, signal) // if it is not delivered, the next step follows all the same
		<-ctx.Done()
	}
	if why.Outcome != schemas.OutcomeStalled {
		send(c.VM.StopSignal(), c.GracePeriod())
	}
	send(syscall.SIGKILL, attempt.AnswerTimeout)
}

// checkpointOnTimer serves checkpoint_every, until the command ends or commits a state of its own.
func (c *command) checkpointOnTimer(ctx, running context.Context) {
	for again := c.taskSpec.CheckpointEvery > 0; again; {
		select {
		case <-running.Done():
			return
		case <-c.Lease.After(running, time.Duration(c.taskSpec.CheckpointEvery)):
		}
		resume := c.stall.suspend()
		again = c.Checkpoints.AutoCheckpoint(ctx, running)
		resume()
	}
}

// saveAtEnd saves the files of a task that is ending for good, and adds them to its ending.
// A task that will resume gets a last automatic checkpoint if it was drained.
func (c *command) saveAtEnd(ctx context.Context, ending ledger.Ending) ledger.Ending {
	call, done := c.Within(ctx, c.TransferTimeout(), "the files were not saved")
	defer done()
	final, err := attempt.RetryValue(ctx, func() (bool, error) { return c.Claim.WouldEnd(ctx, ending) })
	if err != nil || !final {
		if ending.Outcome == schemas.OutcomeDrained && c.taskSpec.CheckpointEvery > 0 {
			c.Checkpoints.AutoCheckpoint(ctx, call)
		}
		return ending
	}
	files, err := c.saveFinalFiles(call)
	switch _, lost := errors.AsType[*vm.LostError](err); {
	case err == nil:
		ending.Files = files
	case (lost || isFull(err)) && ending.Outcome == schemas.OutcomeSucceeded:
		// Its work goes with the VM, so it has to be done again.
		ran := ending.Ran
		if ending = c.Failure(ctx, err); !lost {
			ending = ledger.Ending{Outcome: schemas.OutcomeLost, Message: "its files were not saved: " + err.Error()}
		}
		ending.Ran = ran
	default:
		c.Reports.Warn("the task's last files were not saved: " + attempt.CauseOr(call, err).Error())
	}
	return ending
}

// saveFinalFiles waits while the store is full, since these files are the task's work.
func (c *command) saveFinalFiles(ctx context.Context) (_ checkpoint.Ref, err error) {
	defer c.Steps.Step(ctx, telemetry.Save)(&err)
	for {
		files, err := c.Checkpoints.StoreFinalFiles(ctx)
		if !isFull(err) {
			return files, err
		}
		c.Reports.SetMessage(ledger.WaitsForStorage + "save its files: " + err.Error())
		select {
		case <-time.After(2 * time.Second):
		case <-c.Cancelled():
			return "", err
		case <-ctx.Done():
			return "", err
		}
	}
}

func isFull(err error) bool {
	return errors.Is(err, checkpoint.ErrFull) || errors.Is(err, disk.ErrFull)
}
