package vm

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// maxBackground is how many background processes are remembered. Past it, the oldest that has ended is forgotten.
const maxBackground = 64

// Background is a process whose newest output is kept, for readers that come and go.
type Background struct {
	*Process
	ID       string
	Terminal bool
	Label    []byte
	Output   *History
	// received counts the input that Write has taken.
	received atomic.Int64
}

// Spawn starts a command in the background, under an id of the caller's choice. The context bounds the start alone.
func (v *VM) Spawn(ctx context.Context, id string, cmd Command) (*Background, error) {
	output, err := newHistory(v.config.ScratchDir)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.reportPID = output.writer(Stdout), output.writer(Stderr), true
	p, err := v.Run(ctx, cmd)
	if err != nil {
		output.close()
		return nil, err
	}
	b := &Background{Process: p, ID: id, Terminal: cmd.Terminal != nil, Label: cmd.Label, Output: output}
	go b.finishOutput()
	v.background.add(b)
	return b, nil
}

func (b *Background) finishOutput() {
	<-b.done
	b.Output.finish()
}

// Background lists the processes that were spawned and are not forgotten, oldest first.
func (v *VM) Background() []*Background { return v.background.all() }

// PID is the id of the main process in the guest, or zero until the guest has told it.
func (b *Background) PID() int64 { return b.pid.Load() }

// AwaitPID returns PID once that is known, or the process or the context has ended.
func (b *Background) AwaitPID(ctx context.Context) int64 {
	select {
	case <-b.hasPID:
	case <-b.done:
	case <-ctx.Done():
	}
	return b.PID()
}

// Write is [Process.Write], and counts the input.
func (b *Background) Write(ctx context.Context, input []byte) error {
	rest := len(input)
	err := b.write(ctx, input, func(n int) {
		b.received.Add(int64(n))
		rest -= n
	})
	if err == nil {
		b.received.Add(int64(rest)) // which a command that has ended drops
	}
	return err
}

// Received is how much input Write has taken. A client that reconnects can tell by it whether any was lost on the way.
func (b *Background) Received() int64 { return b.received.Load() }

// Forget kills the process, and drops it and its output.
func (b *Background) Forget() {
	b.Kill()
	b.vm.background.remove(b)
}

// backgroundTable holds a VM's background processes, oldest first.
type backgroundTable struct {
	// forgetting is held to drop a process's output, and by a snapshot that has yet to read that.
	forgetting sync.Mutex

	mu     sync.Mutex
	items  []*Background
	closed bool
}

func (t *backgroundTable) all() []*Background {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.items)
}

func (t *backgroundTable) add(b *Background) {
	t.forgetting.Lock()
	defer t.forgetting.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items = append(t.items, b); t.closed {
		b.Output.close()
	}
	ended := func(b *Background) bool {
		_, exited := b.Exited()
		return exited
	}
	if i := slices.IndexFunc(t.items, ended); i >= 0 && len(t.items) > maxBackground {
		t.items[i].Output.close()
		t.items = slices.Delete(t.items, i, i+1)
	}
}

func (t *backgroundTable) remove(b *Background) {
	t.forgetting.Lock()
	defer t.forgetting.Unlock()
	b.Output.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.items = slices.DeleteFunc(t.items, func(other *Background) bool { return other == b })
}

// close frees all output, and that of any process that is added later.
func (t *backgroundTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, b := range t.items {
		b.Output.close()
	}
}
