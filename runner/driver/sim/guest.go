package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// Guest is a Program's whole world.
//
// A goroutine cannot be stopped from outside, so it is stopped here: while the
// machine is paused, every method and write blocks, and once the program is
// killed they end the calling goroutine, as [runtime.Goexit] does. A program
// wraps any other effect in Do, and waits with Sleep or on Context.
type Guest struct {
	// Args is the entrypoint and the command.
	Args []string
	Env  map[string]string
	// Memory is the first grant, in bytes. Only Allocate holds the program to it.
	Memory int64
	Input  []byte
	// State is that of the checkpoint that the guest started from, or nil.
	State          []byte
	Stdout, Stderr io.Writer
	// Heap is the program's own. A goroutine cannot be saved, so a snapshot waits until the
	// program rests in Sleep, Allocate or a wait, and a restore calls it anew with the Heap of that moment.
	Heap []byte

	machine *Machine
	command *command
	files   *files
	request proto.Command
	// awake has a value while the program is not resting, and while a snapshot keeps it so.
	awake chan struct{}
	// timed is the pending call, if that has a time limit.
	timed atomic.Pointer[request.Call]
}

// Context ends when the program is killed, or its machine ends.
func (g *Guest) Context() context.Context { return g.command.life }

// Terminated is closed by SIGTERM, which the program may ignore. Any other signal kills it.
func (g *Guest) Terminated() <-chan struct{} { return g.command.terminated }

// Do runs f as an act of the guest: never in a pause, nor after the machine's
// end. Both wait for f, which must be brief and must not use g.
func (g *Guest) Do(f func()) {
	if !g.machine.act(g.command.life, f) {
		runtime.Goexit()
	}
}

// yield is where a program stands still in a pause, and dies once killed.
func (g *Guest) yield() { g.Do(func() {}) }

// Sleep waits for d and returns true, or returns false at SIGTERM.
func (g *Guest) Sleep(d time.Duration) (slept bool) {
	g.rest(func() {
		select {
		case <-time.After(d):
			slept = true
		case <-g.Terminated():
		case <-g.Context().Done():
		}
	})
	return slept
}

// rest lets a snapshot be taken during wait.
func (g *Guest) rest(wait func()) {
	defer g.yield()
	if g.machine.driver.Kind == "" { // so several goroutines may sleep at once
		wait()
		return
	}
	<-g.awake
	wait()
	select {
	case g.awake <- struct{}{}:
	case <-g.Context().Done():
	}
}

// ReadFile returns a file's contents, or [io/fs.ErrNotExist]. Here and below, a
// relative name starts at the working folder.
func (g *Guest) ReadFile(name string) (data []byte, err error) {
	g.Do(func() { data, err = g.files.read(g.resolve(name)) })
	return bytes.Clone(data), err
}

// WriteFile creates or replaces a file. The folders above it are implied.
func (g *Guest) WriteFile(name string, data []byte) {
	g.Do(func() { g.files.write(g.resolve(name), bytes.Clone(data)) })
}

// Remove deletes a file, if there is one.
func (g *Guest) Remove(name string) { g.Do(func() { g.files.remove(g.resolve(name)) }) }

// Files returns the absolute paths of all files, sorted.
func (g *Guest) Files() (paths []string) {
	g.Do(func() { paths = g.files.list() })
	return paths
}

func (g *Guest) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(g.request.Workdir, name)
}

// Checkpoint commits state with the files, and returns once both are durable.
func (g *Guest) Checkpoint(state []byte) error { return g.ask(proto.KindCheckpoint, state) }

// Result sets the task's result.
func (g *Guest) Result(document []byte) error {
	if !json.Valid(document) {
		return errors.New("the result is not JSON")
	}
	return g.ask(proto.KindResult, document)
}

func (g *Guest) ask(kind proto.Kind, document []byte) error {
	g.yield()
	defer g.yield()
	return g.command.host.Ask(kind, document)
}

// Progress reports how far the task has come.
func (g *Guest) Progress(done, total int64, message string) {
	g.yield()
	// It fails only once the program has been killed.
	_ = g.command.host.SendJSON(proto.KindProgress, proto.Progress{Done: done, Total: total, Message: message})
}

// Hold reports how many bytes of memory the program now holds.
func (g *Guest) Hold(bytes int64) {
	g.yield()
	_ = g.command.host.SendJSON(proto.KindMemory, bytes) // as in Progress
}

// ChildOOM reports that a process other than the main one was killed for memory.
func (g *Guest) ChildOOM() {
	g.yield()
	_ = g.command.host.Send(proto.KindChildOOM, nil) // as in Progress
}

// OOM has the guest's kernel kill the program for memory. It does not return.
func (g *Guest) OOM() {
	exit := signalled(syscall.SIGKILL)
	m := &g.machine.agent.memory
	m.update(func() { exit.OOM, exit.PeakMemory = true, m.grant })
	g.die(func() { g.command.end(exit) })
}

// Disconnect cuts the machine's control connection. The program runs on. Any goroutine may call it.
func (g *Guest) Disconnect() { g.machine.Disconnect() }

// Crash kills the machine. It does not return.
func (g *Guest) Crash() { g.die(g.machine.Crash) }

// HostOOM has the host's kernel kill the machine for memory. It does not return.
func (g *Guest) HostOOM() { g.die(g.machine.HostOOM) }

func (g *Guest) die(how func()) {
	g.yield()
	how()
	runtime.Goexit()
}

type output struct {
	guest *Guest
	kind  proto.Kind
}

func (o output) Write(p []byte) (int, error) {
	o.guest.yield()
	return o.guest.command.host.Writer(o.kind).Write(p)
}
