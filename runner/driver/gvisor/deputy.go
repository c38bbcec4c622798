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

// deputy stands between the runner and the init. It serves what concerns the
// disks, which only the host can see, and relays the rest.
type deputy struct {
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
func (d *deputy) serve() {
	// However it ended, the machine's own end says more.
	_ = proto.Serve(d.deputy, d.handle)
	_ = d.init.Close()
	if changes := d.changes.Load(); changes != nil {
		_ = changes.Close()
	}
}

func (d *deputy) handle(request proto.Frame, call *proto.Stream) error {
	if request.Kind == proto.KindConfigure {
		return d.configurer.Serve(request, call, d.setUp)
	}
	changes := d.changes.Load()
	if changes == nil {
		return proto.ErrBlank
	}
	switch request.Kind {
	case proto.KindScan:
		return d.scan(changes, call)
	case proto.KindLiveScan:
		return d.scanLive(changes, request, call)
	case proto.KindWatch:
		return d.killIfDamaged(proto.ServeWatch(request, call, func(<-chan struct{}) (bool, error) { return changes.Changed() }))
	case proto.KindCommit:
		changes.Commit()
		return nil
	case proto.KindPut, proto.KindRemove:
		d.writing.RLock()
		defer d.writing.RUnlock()
	}
	return d.relay(request, call)
}

func (d *deputy) setUp(config proto.Config, restore io.Reader) error {
	changes, err := d.bundle.mountRoot(config.Persist, restore)
	if changes != nil {
		d.changes.Store(changes)
	}
	if err != nil {
		return err
	}

	onward, err := d.init.Open()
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

func (d *deputy) scan(changes *stage.Changes, call *proto.Stream) (err error) {
	call.CloseOnHangUp()
	d.writing.Lock()
	defer d.writing.Unlock()
	d.scanning.Lock()
	defer d.scanning.Unlock()
	defer func() { err = errors.Join(err, d.freezer.set(forScan, false)) }()
	if err := d.freezer.set(forScan, true); err != nil {
		return err
	}
	return d.killIfDamaged(changes.Scan(call.Writer(proto.KindData)))
}

func (d *deputy) scanLive(changes *stage.Changes, request proto.Frame, call *proto.Stream) error {
	return proto.ServeLiveScan(request, call, func(w io.Writer, pause time.Duration) (proto.Scanned, error) {
		d.scanning.Lock()
		defer d.scanning.Unlock()
		scanned, err := changes.ScanLive(w, pause, func(frozen bool) error { return d.freezer.set(forScan, frozen) })
		return scanned, d.killIfDamaged(err)
	})
}

func (d *deputy) killIfDamaged(err error) error {
	if errors.Is(err, stage.ErrLostWrites) {
		d.Kill(driver.Crashed, err.Error())
	}
	return err
}

// relay passes on a call's frames, and its end, in both directions.
func (d *deputy) relay(request proto.Frame, call *proto.Stream) error {
	onward, err := d.init.Open()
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
