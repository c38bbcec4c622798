package firecracker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// diskGate stops Firecracker half-way through loading a snapshot, so that a fork's own pages
// can be written over the memory that it shares.
//
// One request maps the guest's memory and then restores the devices, and the network's reads its
// queues from that memory. But the disks are opened in between, and a lease on a file makes that wait.
type diskGate struct{ disk *os.File }

// closeGate returns nil if the file system, or the runner's privileges, allow no lease.
func closeGate(disk *os.File) *diskGate {
	if _, err := unix.FcntlInt(disk.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return nil
	}
	return &diskGate{disk}
}

// interrupt calls load, and meanwhile once that has reached the gate.
func (g *diskGate) interrupt(load, meanwhile func() error) error {
	loaded := make(chan error, 1)
	go func() { loaded <- load() }()
	for !g.reached() {
		select {
		case err := <-loaded:
			return cmp.Or(err, errors.New("the snapshot was loaded without its disk"))
		case <-time.After(time.Millisecond):
		}
	}
	err := meanwhile()
	// The kernel takes a lease away after 45 s, and the devices may then have read old pages.
	if _, lost := unix.FcntlInt(g.disk.Fd(), unix.F_SETLEASE, unix.F_UNLCK); lost != nil {
		err = cmp.Or(err, fmt.Errorf("hold the monitor back: %w", lost))
	}
	return cmp.Or(err, <-loaded)
}

func (g *diskGate) reached() bool {
	lease, err := unix.FcntlInt(g.disk.Fd(), unix.F_GETLEASE, 0)
	return err != nil || lease != unix.F_WRLCK
}
