package agent

import "github.com/rekindle-vm/rekindle/guest/proto"

// stir marks the guest as one whose files may change, until done is called.
func (a *Agent) stir() (done func()) {
	a.busy.Add(1)
	select {
	case a.stirred <- struct{}{}:
	default:
	}
	return func() { a.busy.Add(-1) }
}

// watch serves a Watch call. While there is no process or call that could write,
// it sets no timer, so that an idle VM never wakes for it.
func (a *Agent) watch(files Files, request proto.Frame, stream *proto.Stream) error {
	return proto.ServeWatch(request, stream, func(hungUp <-chan struct{}) (bool, error) {
		a.pruneLingering()
		// In this order, since a command lingers before its call ends, and writes before either.
		idle := a.busy.Load() == 0 && a.lingering.first() == nil
		changed, err := files.Changed()
		if idle && !changed && err == nil {
			select {
			case <-a.stirred:
			case <-hungUp:
			}
		}
		return changed, err
	})
}
