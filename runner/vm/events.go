package vm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/lock"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
)

// How many frames a second a command may send. A faster one is made to wait.
const (
	outputRate = 5000
	eventRate  = 200
)

// dispatcher carries the frames of a running command to its writers and hooks.
type dispatcher struct {
	*Process
	hooks          Hooks
	stdout, stderr *secrets.Writer
	output, events *rate.Limiter

	// asked is true from a checkpoint or a result until its hook has returned.
	asked atomic.Bool
	// answering is held until the answer is sent too.
	answering lock.Lock
	// muted is set, while the channel is held, once the command lives on in a snapshot.
	muted bool
}

func newDispatcher(p *Process, cmd Command) *dispatcher {
	mask := p.vm.config.Mask
	return &dispatcher{
		Process: p, hooks: cmd.Hooks, answering: lock.New(),
		stdout: mask.Writer(cmp.Or(cmd.Stdout, io.Discard)), stderr: mask.Writer(cmp.Or(cmd.Stderr, io.Discard)),
		output: rate.NewLimiter(outputRate, outputRate), events: rate.NewLimiter(eventRate, eventRate),
	}
}

// flush returns once no hook is running, and all output is written.
func (d *dispatcher) flush() {
	d.answering.Lock()
	defer d.answering.Unlock()
	if !d.muted {
		_, _ = d.stdout.Close(), d.stderr.Close() // as in write
	}
}

// deliver takes any frame but the exit. The context is for the hooks.
func (d *dispatcher) deliver(ctx context.Context, frame proto.Frame) error {
	switch frame.Kind {
	case proto.KindStdout:
		d.write(d.stdout, frame.Payload)
		return nil
	case proto.KindStderr:
		d.write(d.stderr, frame.Payload)
		return nil
	case proto.KindStarted:
		var pid int64
		err := frame.Decode(&pid)
		d.setPID(pid)
		return err
	case proto.KindReady:
		if !d.input.makeRoom() {
			return frame.Unexpected()
		}
		return nil
	}
	time.Sleep(d.events.Reserve().Delay())
	switch frame.Kind {
	case proto.KindProgress:
		return d.progress(frame)
	case proto.KindMemory:
		return d.memory(frame)
	case proto.KindChildOOM:
		if d.hooks.ChildOOM != nil {
			d.hooks.ChildOOM()
		}
		return nil
	case proto.KindCheckpoint:
		// Never nil, which would mean no checkpoint.
		state := append([]byte{}, frame.Payload...)
		return d.answer(func() error { return d.checkpoint(ctx, state) })
	case proto.KindResult:
		if !json.Valid(frame.Payload) || !utf8.Valid(frame.Payload) {
			return proto.Violationf("the result is not JSON")
		}
		result := bytes.Clone(frame.Payload)
		return d.answer(func() error { return d.result(result) })
	}
	return frame.Unexpected()
}

func (d *dispatcher) write(w io.Writer, output []byte) {
	time.Sleep(d.output.Reserve().Delay())
	_, _ = w.Write(output) // a failing writer loses the output, and the command goes on
}

func (d *dispatcher) progress(frame proto.Frame) error {
	var p proto.Progress
	if err := frame.Decode(&p); err != nil {
		return err
	}
	if p.Done < 0 || p.Total < 0 || len(p.Message) > proto.MaxMessage {
		return proto.Violationf("progress out of bounds")
	}
	if d.hooks.Progress != nil {
		d.hooks.Progress(p.Done, p.Total, p.Message)
	}
	return nil
}

func (d *dispatcher) memory(frame proto.Frame) error {
	var held int64
	err := frame.Decode(&held)
	if err == nil && d.hooks.Memory != nil {
		d.hooks.Memory(max(0, min(held, d.vm.config.Memory)))
	}
	return err
}

// answer runs a hook while the output flows on, and sends the guest its outcome.
func (d *dispatcher) answer(hook func() error) error {
	if d.asked.Swap(true) {
		return proto.Violationf("a second request before the first was answered")
	}
	// If the guest does not acknowledge its answers, they must not pile up.
	d.answering.Lock()
	go func() {
		defer d.answering.Unlock()
		outcome := hook()
		d.asked.Store(false)
		_ = d.channel.SendDone(outcome) // It fails only once the command is lost.
	}()
	return nil
}

func (d *dispatcher) checkpoint(ctx context.Context, state []byte) error {
	if d.hooks.Checkpoint == nil {
		return errors.New("this command cannot make checkpoints")
	}
	return d.hooks.Checkpoint(ctx, state)
}

func (d *dispatcher) result(result []byte) error {
	if d.hooks.Result == nil {
		return errors.New("this command cannot have a result")
	}
	return d.hooks.Result(result)
}

func (d *dispatcher) decodeExit(frame proto.Frame) (Exit, error) {
	var exit proto.Exit
	if err := frame.Decode(&exit); err != nil {
		return Exit{}, err
	}
	if exit.Code < 0 || exit.Code > 255 || d.asked.Load() {
		return Exit{}, proto.Violationf("impossible exit with code %d", exit.Code)
	}
	return Exit{Code: exit.Code, OOM: exit.OOM, TimedOut: d.timedOut.Load(), PeakMemory: max(0, min(exit.PeakMemory, d.vm.config.Memory))}, nil
}
