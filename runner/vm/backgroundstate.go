package vm

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// BackgroundState is a [Background], as a snapshot keeps it.
type BackgroundState struct {
	ID       string       `json:"id"`
	Terminal bool         `json:"terminal,omitempty"`
	Label    []byte       `json:"label,omitempty"`
	Received int64        `json:"received,omitempty"`
	Output   historyState `json:"output"`
	// Process is among the snapshot's, unless Ended is set.
	Process proto.ProcessID `json:"process"`
	Ended   *endedState     `json:"ended,omitempty"`
}

type endedState struct {
	Args      []string  `json:"args"`
	StartedAt time.Time `json:"started_at"`
	Code      int       `json:"code"`
	OOM       bool      `json:"oom,omitempty"`
	TimedOut  bool      `json:"timed_out,omitempty"`
}

// state must be called while no process can print or end.
func (t *backgroundTable) state() (states []BackgroundState, output io.Reader) {
	var outputs []io.Reader
	for _, b := range t.all() {
		history, kept := b.Output.state()
		s := BackgroundState{ID: b.ID, Terminal: b.Terminal, Label: b.Label, Received: b.Received(), Output: history, Process: b.id}
		if exit, exited := b.Exited(); exited {
			s.Ended = &endedState{b.Args, b.StartedAt, exit.Code, exit.OOM, exit.TimedOut}
		}
		states, outputs = append(states, s), append(outputs, kept)
	}
	return states, io.MultiReader(outputs...)
}

// RestoreOutput gives a restored VM the [Snapshot.Output] of its background processes. Call [VM.AdoptBackground] next.
func (v *VM) RestoreOutput(state State, output io.Reader) error {
	for _, s := range state.Background {
		history, err := restoreHistory(v.config.ScratchDir, s.Output, output)
		if err != nil {
			return fmt.Errorf("restore the output of process %s: %w", s.ID, err)
		}
		b := &Background{ID: s.ID, Terminal: s.Terminal, Label: s.Label, Output: history}
		b.received.Store(s.Received)
		if e := s.Ended; e != nil {
			b.Process = v.newProcess(ProcessState{ID: s.Process, Args: e.Args, StartedAt: e.StartedAt})
			b.exit = Exit{Code: e.Code, OOM: e.OOM, TimedOut: e.TimedOut}
			b.channel.Close()
			close(b.done)
			history.finish()
		} else {
			b.Process = &Process{id: s.Process} // until it is adopted
		}
		v.background.add(b)
	}
	return nil
}

// AdoptBackground takes up the commands of a restored VM. It kills those that are
// not in the background, since whoever was waiting for them is gone.
func (v *VM) AdoptBackground(ctx context.Context, processes []ProcessState, hooks Hooks) error {
	background := v.Background()
	for _, state := range processes {
		i := slices.IndexFunc(background, func(b *Background) bool { return b.id == state.ID })
		if i < 0 {
			if p, err := v.Adopt(ctx, state, Command{}); err == nil { // it may never have reached the guest
				p.Kill()
			}
			continue
		}
		b := background[i]
		p, err := v.Adopt(ctx, state, Command{Stdout: b.Output.writer(Stdout), Stderr: b.Output.writer(Stderr), Hooks: hooks})
		if err != nil {
			return err
		}
		b.Process = p
		go b.finishOutput()
	}
	return nil
}
