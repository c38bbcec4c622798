package sim

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

var errNoSnapshots = errors.New("these simulated machines have no snapshots")

// image is a whole machine. As JSON it is the machine's memory, and its size the state of the devices.
type image struct {
	Config   proto.Config
	Files    map[string][]byte
	Changed  map[string]int
	Scans    int
	Commands []commandImage
}

type commandImage struct {
	Command proto.Command
	Channel proto.ChannelState
	Heap    []byte
	Timed   *request.Call
}

// SnapshotKind implements [driver.Driver].
func (d *Driver) SnapshotKind() (string, error) {
	if d.Kind == "" {
		return "", errNoSnapshots
	}
	return d.Kind, nil
}

// Capture implements [driver.Machine]. It waits until each command rests: see [Guest.Heap].
func (m *Machine) Capture(ctx context.Context, opts driver.CaptureOptions) (*driver.Capture, error) {
	if m.driver.Kind == "" {
		return nil, errNoSnapshots
	}
	err := m.agent.holdCommands(ctx)
	if err == nil {
		err = opts.Ready()
	}
	if err != nil {
		m.agent.releaseCommands()
		return nil, err
	}
	m.setStopped(forCapture, true)
	var commands []commandImage
	for _, g := range m.agent.held {
		commands = append(commands, commandImage{g.request, g.command.host.ChannelState(), g.Heap, g.timed.Load()})
	}
	config, f := m.agent.config, m.agent.files
	list, _ := m.agent.requests.List()
	config.Taken = list.Taken
	f.mu.Lock()
	defer f.mu.Unlock()
	memory, err := json.Marshal(image{config, f.data, f.changed, f.scans, commands})
	if err != nil {
		return nil, errors.Join(err, m.Continue())
	}
	return &driver.Capture{
		Devices: strconv.AppendInt(nil, int64(len(memory)), 10), Changes: pagesOf(memory),
		Standalone: opts.Standalone, Stored: func() error { return nil },
	}, nil
}

// holdCommands returns once each command is kept resting, or has ended and been heard out.
func (a *agent) holdCommands(ctx context.Context) error {
	for _, running := range a.guests.Range {
		g := running.(*Guest)
		select {
		case g.awake <- struct{}{}:
			a.held = append(a.held, g)
		case <-g.command.host.Forgotten():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (a *agent) releaseCommands() {
	for _, g := range a.held {
		<-g.awake
	}
	a.held = nil
}

func pagesOf(memory []byte) snapshot.Pages {
	return func(yield func(snapshot.Page, error) bool) {
		var number int64
		for data := range slices.Chunk(memory, snapshot.PageSize) {
			if !yield(snapshot.Page{Number: number, Data: append(data, make([]byte, snapshot.PageSize-len(data))...)}, nil) {
				return
			}
			number++
		}
	}
}

// Continue implements [driver.Machine].
func (m *Machine) Continue() error {
	m.setStopped(forCapture, false)
	m.agent.releaseCommands()
	return nil
}

// Restore implements [driver.Driver]. It calls the Program anew, with the Heap that it had.
func (d *Driver) Restore(ctx context.Context, spec driver.Spec, saved driver.Saved) (driver.Machine, error) {
	size, err := strconv.Atoi(string(saved.Devices))
	if err != nil {
		return nil, err
	}
	memory := make(fixedMemory, size)
	if saved.Base != nil {
		base, err := os.Open(saved.Base.Memory)
		if err != nil {
			return nil, err
		}
		_, err = io.ReadFull(base, memory)
		if err := errors.Join(err, base.Close()); err != nil {
			return nil, err
		}
	}
	if saved.Pages != nil {
		if err := snapshot.Unpack(saved.Pages, snapshot.Target{WriterAt: memory, Size: spec.RAM()}, snapshot.Target{}); err != nil {
			return nil, err
		}
	}
	var from image
	if err := json.Unmarshal(memory, &from); err != nil {
		return nil, err
	}
	from.Config.Grant = spec.Grant
	return d.start(ctx, spec, &from)
}

// fixedMemory drops what is written past its end, which is left over from larger captures.
type fixedMemory []byte

func (m fixedMemory) WriteAt(p []byte, offset int64) (int, error) {
	copy(m[min(offset, int64(len(m))):], p)
	return len(p), nil
}

func (a *agent) restore(from *image) error {
	a.configure(from.Config)
	a.files.data, a.files.changed, a.files.scans, a.restored = from.Files, from.Changed, from.Scans, map[proto.ProcessID]commandImage{}
	for _, c := range from.Commands {
		a.restored[c.Command.ID] = c
		if err := a.machine.processes.Restore(c.Command, c.Channel); err != nil {
			return err
		}
	}
	return nil
}
