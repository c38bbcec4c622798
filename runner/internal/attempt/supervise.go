package attempt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// killPatience is how long a guest has to confirm a SIGKILL before its VM is destroyed.
const killPatience = 20 * time.Second

// smallResult is the size up to which a result is taken even from an owner who is over their share.
const smallResult = 4 << 10

// command is a task's running command, as its supervisor sees it.
type command struct {
	*Attempt
	machine *machine
	reports *reporter
	pulse   *pulse
	memory  *gauge
	result  atomic.Pointer[json.RawMessage]
}

// supervise runs the task's command to its end. If the guest has outlived the
// command, alive is true and its files can still be saved.
func (a *Attempt) supervise(ctx context.Context, m *machine, reports *reporter) (ending ledger.Ending, alive bool) {
	defer a.steps.Step(ctx, telemetry.Run)(nil) // the attempt's outcome says how it went
	c := &command{Attempt: a, machine: m, reports: reports, pulse: newPulse(a.lease), memory: &gauge{began: a.began}}
	output := a.startOutput(ctx, c.pulse, reports)
	defer func() { ending.OutputEnd = output.close() }()
	process, err := c.start(ctx, output)
	if err != nil {
		return a.failure(ctx, err), false
	}
	began := a.lease.Held()
	exit, stopped, err := c.wait(ctx, process)

	ending = a.exited(exit)
	if err != nil {
		ending = a.failure(ctx, err)
	}
	if stopped != nil {
		ending.Outcome, ending.Message = stopped.outcome, stopped.message
	}
	if result := c.result.Load(); result != nil {
		ending.Result = *result
	}
	if exit.OOM {
		c.memory.add(exit.PeakMemory) // the kill comes between two samples
	}
	ending.Ran, ending.Memory = a.lease.Held()-began, c.memory.unsaved()
	return ending, err == nil
}

func (c *command) start(ctx context.Context, output *output) (*vm.Process, error) {
	starting, done := c.untilStopped(ctx)
	defer done()
	starting, started := c.within(starting, c.transferLimit(), "the command did not start")
	defer started()
	if err := c.lease.Await(starting); err != nil {
		return nil, err
	}
	process, err := c.machine.Run(starting, vm.Command{
		Entrypoint: c.spec.Entrypoint, Args: c.spec.Command, OOMGroup: c.spec.OnOOM != schemas.OOMProcess,
		Stdout: output.stdout, Stderr: output.stderr,
		Hooks: vm.Hooks{
			Checkpoint: func(call context.Context, state []byte) error {
				defer c.pulse.hold()()
				return c.machine.checkpoints.commitForTask(ctx, call, state)
			},
			Progress: func(done, total int64, message string) {
				c.pulse.beat()
				c.reports.progress(schemas.Progress{Done: done, Total: total, Message: message})
			},
			Result: func(result []byte) error { return c.setResult(ctx, result) },
			Memory: c.memory.add,
			ChildOOM: func() {
				c.reports.warn(fmt.Sprintf("a process ran out of memory at %s and was killed", schemas.Size(c.claim.Task.Memory)))
			},
		},
	})
	return process, causeOr(starting, err)
}

func (c *command) setResult(ctx context.Context, result []byte) error {
	if result = c.mask.Bytes(result); !json.Valid(result) || len(result) > schemas.MaxResultBytes {
		return errors.New("the result is not JSON of at most 512 KiB, once secrets are masked")
	}
	// The end of a task is always recorded, so this is the moment to refuse. In an outage, the result is taken.
	if len(result) > smallResult {
		if err := c.claim.HasRoom(ctx, len(result)); errors.Is(err, ledger.ErrFull) {
			return err
		}
	}
	c.result.Store((*json.RawMessage)(&result))
	return nil
}

// wait waits for the command to end, and ends it if there is reason to.
func (c *command) wait(ctx context.Context, process *vm.Process) (exit vm.Exit, stopped *stop, err error) {
	running, ended := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { c.machine.checkpoints.commitOnTimer(ctx, running, c.pulse) })
	helpers.Go(func() { c.memory.saveOnTimer(running, c.claim) })
	helpers.Go(func() {
		if stopped = c.awaitReasonToStop(running); stopped != nil {
			c.terminate(running, process, stopped)
			ended(errors.New("the guest ignored SIGKILL"))
		}
	})
	exit, err = process.Wait(running)
	err = causeOr(running, err)
	ended(nil)
	helpers.Wait()
	return exit, stopped, err
}

// awaitReasonToStop returns nil if the command ends by itself first.
func (c *command) awaitReasonToStop(running context.Context) *stop {
	select {
	case <-running.Done():
		return nil
	case <-c.cancelled.c:
		return stopCancelled
	case <-c.draining:
		return stopDrained
	case <-c.lease.After(running, c.claim.TimeLeft()):
		return &stop{schemas.OutcomeTimeout, fmt.Sprintf("ran for its whole timeout of %s", c.spec.Timeout)}
	case <-c.pulse.stalled(running, time.Duration(c.spec.StallTimeout)):
		return &stop{schemas.OutcomeStalled, fmt.Sprintf("no output, progress or checkpoint for %s", c.spec.StallTimeout)}
	}
}

// terminate signals the command, and returns once it has ended or should have.
func (c *command) terminate(running context.Context, process *vm.Process, why *stop) {
	send := func(signal syscall.Signal, patience time.Duration) {
		ctx, done := c.within(running, patience, "no exit")
		defer done()
		_ = process.Signal(ctx, signal) // if it is not delivered, the next step follows all the same
		<-ctx.Done()
	}
	if why.outcome != schemas.OutcomeStalled {
		send(syscall.SIGTERM, c.grace())
	}
	send(syscall.SIGKILL, killPatience)
}
