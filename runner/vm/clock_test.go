package vm_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

func bootWith(t *testing.T, drv driver.Driver) *vm.VM {
	box, err := vm.Start(testContext(t), drv, vm.Config{RootDisk: vmtest.RootDisk(t), VCPUs: 1, Memory: 64 * mib, Disk: 256 * mib})
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

// preparedTomorrow starts machines that were prepared before the host's clock was set back by a day.
type preparedTomorrow struct{ driver.Driver }

type reconnected struct {
	driver.Machine
	control proto.Conn
}

func (m reconnected) Control() proto.Conn { return m.control }

func (d preparedTomorrow) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	preparation := proto.Preparation{Setup: *spec.Setup, Time: time.Now().Add(24 * time.Hour)}
	spec.Setup, spec.Early = nil, nil
	m, err := d.Driver.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	prepareErr := proto.Prepare(ctx, m.Control(), preparation)
	control, err := m.Reconnect()
	if err := errors.Join(prepareErr, err); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return reconnected{m, control}, nil
}

func TestAPreparedGuestsClockIsSetBack(t *testing.T) {
	t.Parallel()
	box := bootWith(t, preparedTomorrow{vmtest.Driver(t)})
	prints(t, box, script(fmt.Sprintf("echo $(($(date +%%s) < %d))", time.Now().Add(time.Hour).Unix())), "1")
}

// slow starts machines well after their set-up was queued.
type slow struct{ driver.Driver }

func (d slow) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	time.Sleep(3 * time.Second)
	return d.Driver.Start(ctx, spec)
}

func TestASlowStartLeavesNoClockBehind(t *testing.T) {
	t.Parallel()
	box := bootWith(t, slow{vmtest.Driver(t)})
	prints(t, box, script(fmt.Sprintf("echo $(($(date +%%s) >= %d))", time.Now().Unix())), "1")
}
