package gvisor

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/stage"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// proxy stands between the runner and the init. It serves what concerns the
// disks, which only the host can see, and relays the rest.
type proxy struct {
	*machine
	init *proto.Client

	configurer proto.Configurer
	changes    atomic.Pointer[stage.Changes]
	// writing is shared by the calls that change files, which a scan waits for.
	writing sync.RWMutex
	// scanning keeps a scan that was abandoned from thawing the sandbox under the next.
	scanning sync.Mutex
}

// serve returns once the control connection has ended.
func (p *proxy) serve() {
	// However it ended, the machine's own end says more.
	_ = proto.Serve(p.proxy, p.handle)
	_ = p.init.Close()
	if changes := p.changes.Load(); changes != nil {
		_ = changes.Close()
	}
}

func (p *proxy) handle(request proto.Frame, call *proto.Stream) error {
	if request.Kind == proto.KindConfigure {
		return p.configurer.Serve(request, call, p.setUp)
	}
	changes := p.changes.Load()
	if changes == nil {
		return proto.ErrBlank
	}
	switch request.Kind {
	case proto.KindScan:
		return p.scan(changes, call)
	case proto.KindLiveScan:
		return p.scanLive(changes, request, call)
	case proto.KindWatch:
		return p.killIfDamaged(proto.ServeWatch(request, call, func(<-chan struct{}) (bool, error) { return changes.Changed() }))
	case proto.KindCommit:
		changes.Commit()
		return nil
	case proto.KindPut, proto.KindRemove:
		p.writing.RLock()
		defer p.writing.RUnlock()
	}
	return p.relay(request, call)
}

func (p *proxy) setUp(config proto.Config, restore io.Reader) error {
	changes, err := p.bundle.mountRoot(config.Persist, restore)
	if changes != nil {
		p.changes.Store(changes)
	}
	if err != nil {
		return err
	}

	onward, err := p.init.Open()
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

func (p *proxy) scan(changes *stage.Changes, call *proto.Stream) (err error) {
	call.CloseOnHangUp()
	p.writing.Lock()
	defer p.writing.Unlock()
	p.scanning.Lock()
	defer p.scanning.Unlock()
	defer func() { err = errors.Join(err, p.freezer.set(forScan, false)) }()
	if err := p.freezer.set(forScan, true); err != nil {
		return err
	}
	return p.killIfDamaged(changes.Scan(call.Writer(proto.KindData)))
}

func (p *proxy) scanLive(changes *stage.Changes, request proto.Frame, call *proto.Stream) error {
	return proto.ServeLiveScan(request, call, func(w io.Writer, pause time.Duration) (proto.Scanned, error) {
		p.scanning.Lock()
		defer p.scanning.Unlock()
		scanned, err := changes.ScanLive(w, pause, func(frozen bool) error { return p.freezer.set(forScan, frozen) })
		return scanned, p.killIfDamaged(err)
	})
}

func (p *proxy) killIfDamaged(err error) error {
	if errors.Is(err, stage.ErrLostWrites) {
		p.Kill(driver.Crashed, err.Error())
	}
	return err
}

// relay passes on a call's frames, and its end, in both directions.
func (p *proxy) relay(request proto.Frame, call *proto.Stream) error {
	onward, err := p.init.Open()
	if err != nil {
		return err
	}
	if err := onward.Send(request.Kind, request.Payload); err != nil {
		return errors.Join(err, onward.Close())
	}
	var inward sync.WaitGroup
	defer inward.Wait()
	inward.Go(func() {
		copyFrames(onward, call)
		_ = onward.Close()
	})
	copyFrames(call, onward)
	return errors.Join(call.Close(), onward.Close())
}

// copyFrames reads to the end even if it can write no more, since the last
// frames in the other direction may still be on their way.
func copyFrames(to, from *proto.Stream) {
	for {
		frame, err := from.Receive()
		if err != nil {
			return
		}
		_ = to.Send(frame.Kind, frame.Payload)
	}
}
