package vm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// How many frames a second a command may send. A faster one is made to wait.
const (
	outputRate = 5000
	eventRate  = 200
)

// dispatcher carries the frames of a running command to its writers and hooks.
type dispatcher struct {
	Command
	vm             *VM
	stream         *proto.Stream
	ready          chan<- struct{}
	output, events *rate.Limiter

	// asked is true from a checkpoint or a result until its hook has returned.
	asked     atomic.Bool
	answering sync.WaitGroup
}

func newDispatcher(v *VM, p *Process, cmd Command) *dispatcher {
	return &dispatcher{
		Command: cmd, vm: v, stream: p.stream, ready: p.ready,
		output: rate.NewLimiter(outputRate, outputRate),
		events: rate.NewLimiter(eventRate, eventRate),
	}
}

// run returns at the command's exit, with no hook still running.
func (d *dispatcher) run(ctx context.Context) (Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.vm.life, cancel)()
	defer d.answering.Wait()
	for {
		frame, err := d.stream.Receive()
		if err == nil && frame.Kind == proto.KindExit {
			return d.exit(frame)
		}
		if err == nil {
			err = d.deliver(ctx, frame)
		}
		if err != nil {
			if ctx.Err() == nil {
				// A hook may be waiting for the guest, and is waited for in turn.
				d.vm.end(err)
			}
			return Exit{}, err
		}
	}
}

func (d *dispatcher) deliver(ctx context.Context, frame proto.Frame) error {
	switch frame.Kind {
	case proto.KindStdout:
		d.write(d.Stdout, frame.Payload)
		return nil
	case proto.KindStderr:
		d.write(d.Stderr, frame.Payload)
		return nil
	case proto.KindReady:
		select {
		case d.ready <- struct{}{}:
			return nil
		default:
			return frame.Unexpected()
		}
	}
	time.Sleep(d.events.Reserve().Delay())
	switch frame.Kind {
	case proto.KindProgress:
		return d.progress(frame)
	case proto.KindMemory:
		return d.memory(frame)
	case proto.KindChildOOM:
		if d.Hooks.ChildOOM != nil {
			d.Hooks.ChildOOM()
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
	if w != nil && len(output) > 0 {
		_, _ = w.Write(output) // See Command.Stdout.
	}
}

func (d *dispatcher) progress(frame proto.Frame) error {
	var p proto.Progress
	if err := frame.Decode(&p); err != nil {
		return err
	}
	if p.Done < 0 || p.Total < 0 || len(p.Message) > proto.MaxMessage {
		return proto.Violationf("progress out of bounds")
	}
	if d.Hooks.Progress != nil {
		d.Hooks.Progress(p.Done, p.Total, p.Message)
	}
	return nil
}

func (d *dispatcher) memory(frame proto.Frame) error {
	var held int64
	err := frame.Decode(&held)
	if err == nil && d.Hooks.Memory != nil {
		d.Hooks.Memory(max(0, min(held, d.vm.config.Memory)))
	}
	return err
}

// answer runs a hook while the output flows on, and sends the guest its outcome.
func (d *dispatcher) answer(hook func() error) error {
	if d.asked.Swap(true) {
		return proto.Violationf("a second request before the first was answered")
	}
	// If the guest does not read its answers, they must not pile up.
	d.answering.Wait()
	d.answering.Go(func() {
		outcome := hook()
		d.asked.Store(false)
		_ = d.stream.SendDone(outcome) // A broken stream fails run's Receive too.
	})
	return nil
}

func (d *dispatcher) checkpoint(ctx context.Context, state []byte) error {
	if d.Hooks.Checkpoint == nil {
		return errors.New("this command cannot make checkpoints")
	}
	return d.Hooks.Checkpoint(ctx, state)
}

func (d *dispatcher) result(result []byte) error {
	if d.Hooks.Result == nil {
		return errors.New("this command cannot have a result")
	}
	return d.Hooks.Result(result)
}

func (d *dispatcher) exit(frame proto.Frame) (Exit, error) {
	var exit proto.Exit
	err := frame.Decode(&exit)
	if err == nil && (exit.Code < 0 || exit.Code > 255 || d.asked.Load()) {
		err = proto.Violationf("impossible exit with code %d", exit.Code)
	}
	if err != nil {
		d.vm.end(err)
		return Exit{}, err
	}
	exit.PeakMemory = max(0, min(exit.PeakMemory, d.vm.config.Memory))
	return Exit(exit), nil
}
