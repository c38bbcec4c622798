package gvisor

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/rootfs"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// proxy stands between the runner and the init. It serves what concerns the
// disks, which only the host can see, and forwards the rest. Its connection to
// the init lasts as long as the machine, however often the runner connects.
type proxy struct {
	*machine
	init     *proto.Client
	handlers proto.Handlers
	serving  sync.WaitGroup

	mu sync.Mutex
	// runner is the proxy's end of the runner's newest connection.
	runner net.Conn
	ended  bool

	// changes is set when the guest is configured.
	changes *rootfs.Changes
	// writing is shared by the calls that change files, which a scan waits for.
	writing sync.RWMutex
	// scanning keeps a scan that was abandoned from thawing the sandbox under the next.
	scanning sync.Mutex
}

func startProxy(m *machine, guest proto.Conn) (*proxy, error) {
	init, err := proto.NewClient(guest)
	if err != nil {
		return nil, err
	}
	p := &proxy{machine: m, init: init}
	handlers := proto.Handlers{
		proto.KindScan:     proto.HandleScan(p.scan),
		proto.KindLiveScan: proto.HandleLiveScan(p.scanLive),
		proto.KindWatch:    proto.HandleWatch(p.changed),
		proto.KindAckScan:  proto.HandleAckScan(func() { p.changes.AckScan() }),
	}
	for _, kind := range guest.Greeting.Calls {
		if handlers[kind] == nil && kind != proto.KindConfigure {
			handlers[kind] = p.forward
		}
	}
	p.handlers = passOnBreaks(handlers.AfterConfigure(p.setUp))
	p.serving.Go(func() {
		if err := init.Wait(); errors.Is(err, proto.ErrViolation) {
			m.Kill(driver.Crashed, err.Error())
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ended = true
		p.hangUp()
	})
	return p, nil
}

// passOnBreaks has a call break when the init's connection does. Sent as an error, that
// would pass for the init's answer.
func passOnBreaks(handlers proto.Handlers) proto.Handlers {
	for kind, handle := range handlers {
		handlers[kind] = func(request proto.Frame, call *proto.Stream) error {
			err := handle(request, call)
			if errors.Is(err, proto.ErrBroken) {
				return call.Close()
			}
			return err
		}
	}
	return handlers
}

// connect gives the runner a new connection, in place of its last.
func (p *proxy) connect() (proto.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return proto.Conn{}, errors.New("the init's connection has ended")
	}
	p.hangUp()
	ours, theirs := net.Pipe()
	p.runner = ours
	p.serving.Go(func() { _ = p.handlers.Serve(ours) }) // However it ends, the runner sees that too.
	return proto.ReadGreeting(theirs)
}

func (p *proxy) hangUp() {
	if p.runner != nil {
		_ = p.runner.Close() // A pipe's Close cannot fail.
	}
}

// wait returns once the init's connection has ended, and the proxy has let go of the disks.
func (p *proxy) wait() {
	p.serving.Wait()
	if p.changes != nil {
		_ = p.changes.Close() // Nothing on them is needed any more.
	}
}

func (p *proxy) setUp(config proto.Config, restore io.Reader) (err error) {
	if p.changes, err = p.bundle.mountRoot(config.Persist, restore); err != nil {
		return err
	}
	onward, err := p.init.Open(context.Background(), proto.KindConfigure)
	if err != nil {
		return err
	}
	defer onward.Close() //nolint:errcheck // The call is over either way.
	config.Restore = false
	if err := onward.SendJSON(proto.KindConfigure, config); err != nil {
		return err
	}
	return onward.ReceiveDone()
}

func (p *proxy) scan(w io.Writer) (err error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.scanning.Lock()
	defer p.scanning.Unlock()
	defer func() { err = errors.Join(err, p.freezer.set(forScan, false)) }()
	if err := p.freezer.set(forScan, true); err != nil {
		return err
	}
	return p.killIfDamaged(p.changes.Scan(w))
}

func (p *proxy) scanLive(w io.Writer, maxBlock time.Duration) (proto.Scanned, error) {
	p.scanning.Lock()
	defer p.scanning.Unlock()
	scanned, err := p.changes.ScanLive(w, maxBlock, func(frozen bool) error { return p.freezer.set(forScan, frozen) })
	return scanned, p.killIfDamaged(err)
}

func (p *proxy) changed(<-chan struct{}) (bool, error) {
	changed, err := p.changes.Changed()
	return changed, p.killIfDamaged(err)
}

func (p *proxy) killIfDamaged(err error) error {
	if errors.Is(err, rootfs.ErrLostWrites) {
		p.Kill(driver.Crashed, err.Error())
	}
	return err
}

// forward passes on a call's frames, and its end, in both directions.
func (p *proxy) forward(request proto.Frame, call *proto.Stream) error {
	switch request.Kind {
	case proto.KindPut, proto.KindRemove, proto.KindMakeFolder, proto.KindMove:
		p.writing.RLock()
		defer p.writing.RUnlock()
	}
	onward, err := p.init.Open(call.Connected, request.Kind)
	if err != nil {
		return err
	}
	if err := onward.Send(request.Kind, request.Payload); err != nil {
		return errors.Join(err, onward.Close())
	}
	var inward sync.WaitGroup
	defer inward.Wait()
	inward.Go(func() {
		_ = copyFrames(onward, call) // the runner has hung up
		_ = onward.Close()
	})
	if err := copyFrames(call, onward); errors.Is(err, proto.ErrViolation) {
		p.Kill(driver.Crashed, err.Error())
	}
	return errors.Join(call.Close(), onward.Close())
}

// copyFrames reads to the end even if it can write no more, since the last
// frames in the other direction may still be on their way. It returns why the reading ended.
func copyFrames(to, from *proto.Stream) error {
	for {
		frame, err := from.Receive()
		if err != nil {
			return err
		}
		_ = to.Send(frame.Kind, frame.Payload)
	}
}
