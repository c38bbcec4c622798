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

// relay carries the frames of a running command to its writers and hooks.
type relay struct {
	Command
	vm             *VM
	stream         *proto.Stream
	ready          chan<- struct{}
	output, events *rate.Limiter

	// asked is true from a checkpoint or a result until its hook has returned.
	asked     atomic.Bool
	answering sync.WaitGroup
}

func newRelay(v *VM, p *Process, cmd Command) *relay {
	return &relay{
		Command: cmd, vm: v, stream: p.stream, ready: p.ready,
		output: rate.NewLimiter(outputRate, outputRate),
		events: rate.NewLimiter(eventRate, eventRate),
	}
}

// run returns at the command's exit, with no hook still running.
func (r *relay) run(ctx context.Context) (Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.vm.life, cancel)()
	defer r.answering.Wait()
	for {
		frame, err := r.stream.Receive()
		if err == nil && frame.Kind == proto.KindExit {
			return r.exit(frame)
		}
		if err == nil {
			err = r.deliver(ctx, frame)
		}
		if err != nil {
			if ctx.Err() == nil {
				// A hook may be waiting for the guest, and is waited for in turn.
				r.vm.end(err)
			}
			return Exit{}, err
		}
	}
}

func (r *relay) deliver(ctx context.Context, frame proto.Frame) error {
	switch frame.Kind {
	case proto.KindStdout:
		r.write(r.Stdout, frame.Payload)
		return nil
	case proto.KindStderr:
		r.write(r.Stderr, frame.Payload)
		return nil
	case proto.KindReady:
		select {
		case r.ready <- struct{}{}:
			return nil
		default:
			return frame.Unexpected()
		}
	}
	time.Sleep(r.events.Reserve().Delay())
	switch frame.Kind {
	case proto.KindProgress:
		return r.progress(frame)
	case proto.KindMemory:
		return r.memory(frame)
	case proto.KindChildOOM:
		if r.Hooks.ChildOOM != nil {
			r.Hooks.ChildOOM()
		}
		return nil
	case proto.KindCheckpoint:
		// Never nil, which would mean no checkpoint.
		state := append([]byte{}, frame.Payload...)
		return r.answer(func() error { return r.checkpoint(ctx, state) })
	case proto.KindResult:
		if !json.Valid(frame.Payload) || !utf8.Valid(frame.Payload) {
			return proto.Violationf("the result is not JSON")
		}
		result := bytes.Clone(frame.Payload)
		return r.answer(func() error { return r.result(result) })
	}
	return frame.Unexpected()
}

func (r *relay) write(w io.Writer, output []byte) {
	time.Sleep(r.output.Reserve().Delay())
	if w != nil && len(output) > 0 {
		_, _ = w.Write(output) // See Command.Stdout.
	}
}

func (r *relay) progress(frame proto.Frame) error {
	var p proto.Progress
	if err := frame.Decode(&p); err != nil {
		return err
	}
	if p.Done < 0 || p.Total < 0 || len(p.Message) > proto.MaxMessage {
		return proto.Violationf("progress out of bounds")
	}
	if r.Hooks.Progress != nil {
		r.Hooks.Progress(p.Done, p.Total, p.Message)
	}
	return nil
}

func (r *relay) memory(frame proto.Frame) error {
	var held int64
	err := frame.Decode(&held)
	if err == nil && r.Hooks.Memory != nil {
		r.Hooks.Memory(max(0, min(held, r.vm.config.Memory)))
	}
	return err
}

// answer runs a hook while the output flows on, and sends the guest its outcome.
func (r *relay) answer(hook func() error) error {
	if r.asked.Swap(true) {
		return proto.Violationf("a second request before the first was answered")
	}
	// If the guest does not read its answers, they must not pile up.
	r.answering.Wait()
	r.answering.Go(func() {
		outcome := hook()
		r.asked.Store(false)
		_ = r.stream.SendDone(outcome) // A broken stream fails run's Receive too.
	})
	return nil
}

func (r *relay) checkpoint(ctx context.Context, state []byte) error {
	if r.Hooks.Checkpoint == nil {
		return errors.New("this command cannot make checkpoints")
	}
	return r.Hooks.Checkpoint(ctx, state)
}

func (r *relay) result(result []byte) error {
	if r.Hooks.Result == nil {
		return errors.New("this command cannot have a result")
	}
	return r.Hooks.Result(result)
}

func (r *relay) exit(frame proto.Frame) (Exit, error) {
	var exit proto.Exit
	err := frame.Decode(&exit)
	if err == nil && (exit.Code < 0 || exit.Code > 255 || r.asked.Load()) {
		err = proto.Violationf("impossible exit with code %d", exit.Code)
	}
	if err != nil {
		r.vm.end(err)
		return Exit{}, err
	}
	exit.PeakMemory = max(0, min(exit.PeakMemory, r.vm.config.Memory))
	return Exit(exit), nil
}
