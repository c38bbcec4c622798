package agent

import (
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

func (a *agent) scan(w io.Writer) error {
	a.writing.Lock()
	defer a.writing.Unlock()
	a.frozen.Lock()
	defer a.frozen.Unlock()
	return a.files.Scan(w)
}

func (a *agent) scanLive(w io.Writer, maxBlock time.Duration) (proto.Scanned, error) {
	a.writing.RLock() // A scan takes the lock on starts before the files', and this one after.
	defer a.writing.RUnlock()
	return a.files.ScanLive(w, maxBlock, &a.frozen)
}

func (a *agent) ackScan() { a.files.AckScan() }

// addWriter counts something that may change files, until done is called.
func (a *agent) addWriter() (done func()) {
	a.writers.Add(1)
	select {
	case a.woken <- struct{}{}:
	default:
	}
	return func() { a.writers.Add(-1) }
}

// changed is one look of a Watch call. While nothing could write, it blocks and sets no
// timer, so that an idle VM never wakes for it.
func (a *agent) changed(hungUp <-chan struct{}) (bool, error) {
	a.pruneLingering()
	// In this order, since a command lingers before it stops being a writer, and writes before either.
	idle := a.writers.Load() == 0 && a.lingering.first() == nil && a.platform.Idle()
	changed, err := a.files.Changed()
	if idle && !changed && err == nil {
		select {
		case <-a.woken:
		case <-hungUp:
		}
	}
	return changed, err
}
