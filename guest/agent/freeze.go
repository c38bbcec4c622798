package agent

import (
	"errors"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// freeze comes before a snapshot of which there may be several copies. No program then
// runs in one until that has its own entropy, or two could draw the same random numbers.
func (a *agent) freeze(proto.Frame, *proto.Stream) error {
	a.freezing.Lock()
	defer a.freezing.Unlock()
	if a.awaitsRefresh {
		return nil
	}
	a.frozen.Lock()
	a.awaitsRefresh = true
	return a.platform.Freeze(true)
}

func (a *agent) refresh(fresh proto.Refresh, _ *proto.Stream) error {
	a.freezing.Lock()
	defer a.freezing.Unlock()
	err := a.platform.Refresh(fresh)
	if a.awaitsRefresh {
		a.awaitsRefresh, err = false, errors.Join(err, a.platform.Freeze(false))
		a.frozen.Unlock()
	}
	return err
}
