package vmm

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

const (
	// maxDevices is far more than the state of a machine's devices takes.
	maxDevices = 64 << 20
	// diskPasses is how often a disk is read while the machine runs, in the hope that it rests meanwhile.
	diskPasses = 3
	// quickScan is so little that a scan may as well be repeated while the machine is stopped.
	quickScan = 20 * time.Millisecond
	// settled is how long ago a disk must have been written for its time to be trusted. A write sets
	// the time before it copies its data, and a second within one tick of the clock leaves it alone.
	settled = time.Second
)

// Monitor is what a Tracker needs of the program that runs the guest.
type Monitor interface {
	// RAM says where the guest's memory is.
	RAM() ([]Region, error)
	// Stop stops the processors and devices, and writes their state to the Tracker's Devices.
	Stop() error
	// Continue undoes Stop, even one that failed.
	Continue() error
}

// Tracker captures a machine, in the same way under every monitor. It owns its files.
//
// No monitor says which blocks of a disk were written, and only some say so of memory. So it
// hashes the pages that the machine has ever written, and copies those whose hashes changed.
// Memory is read while the machine is stopped, and the disk only if it was written just before.
type Tracker struct {
	Disk, Devices *os.File
	// Memory is the file that the guest's RAM maps, or nil for a machine that booted.
	Memory *os.File

	// blank is nil unless the machine is a clone. It is the memory that snapshots build on, and prepared,
	// if set, has data where Memory differs from that.
	blank, prepared *os.File
	blankID         string

	dir        *RunDir
	logs       sync.Mutex // guards the next two against Close
	ram, disk  *pageLog
	standalone bool // the logs hold changes to nothing that is stored
	// diskTime is the disk's modification time as of its last scan, or zero if that may have missed a write.
	diskTime time.Time
	damaged  bool
	// forgot says that what a restored machine began with is no longer stored, but among its changes.
	forgot bool
}

// NewTracker returns a Tracker, without its files, for the machine of a run folder.
func (d *RunDir) NewTracker() *Tracker { return &Tracker{dir: d, standalone: true} }

func (t *Tracker) openLogs() (err error) {
	t.logs.Lock()
	defer t.logs.Unlock()
	if t.ram == nil {
		if t.ram, err = newPageLog(t.dir, snapshot.Memory); err != nil {
			return err
		}
	}
	if t.disk == nil {
		t.disk, err = newPageLog(t.dir, snapshot.Disk)
	}
	return err
}

// Capture implements driver.Machine.Capture.
func (t *Tracker) Capture(ctx context.Context, p *Process, monitor Monitor, opts driver.CaptureOptions) (*driver.Capture, error) {
	regions, err := monitor.RAM()
	if err == nil {
		err = t.prepare(ctx, opts)
	}
	if err == nil {
		err = opts.Ready()
	}
	if err != nil {
		return nil, err
	}
	capture := &driver.Capture{Changes: t.changes, Standalone: t.standalone, Stored: t.markStored}
	if t.standalone && t.blank != nil {
		capture.Template = &driver.Template{ID: t.blankID, Pages: memoryPages(t.blank), Reread: rereader(t.blank.Name(), t.blankID)}
	}
	if err = monitor.Stop(); err == nil {
		capture.Devices, err = t.readStopped(p, regions)
	}
	if err != nil {
		return nil, errors.Join(err, monitor.Continue())
	}
	return capture, nil
}

// prepare does what it can while the machine runs.
func (t *Tracker) prepare(ctx context.Context, opts driver.CaptureOptions) error {
	if err := t.openLogs(); err != nil {
		return err
	}
	if t.damaged || opts.Standalone && !t.standalone {
		if err := t.startOver(); err != nil {
			return err
		}
	}
	if opts.Last {
		return nil
	}
	for pass := 1; ; pass++ {
		began := time.Now()
		if err := t.scanDisk(ctx); err != nil || time.Since(began) < quickScan || pass == diskPasses {
			return err
		}
		if t.diskTime.IsZero() {
			select {
			case <-time.After(settled):
			case <-ctx.Done():
			}
		}
	}
}

func (t *Tracker) startOver() error {
	err := errors.Join(t.ram.forget(), t.disk.forget())
	t.standalone, t.forgot, t.diskTime, t.damaged = true, true, time.Time{}, err != nil
	return err
}

// scanDisk does nothing if the disk has not been written since its last scan. A slow write that
// has set the time holds the file's lock, so the scan's first seek or read waits for its end.
func (t *Tracker) scanDisk(ctx context.Context) error {
	info, err := t.Disk.Stat()
	if err != nil || info.ModTime().Equal(t.diskTime) {
		return err
	}
	modified := info.ModTime()
	if t.diskTime = (time.Time{}); time.Since(modified) < settled {
		modified = time.Time{}
	}
	if err := t.scan(ctx, t.disk, sparseFile{t.Disk}); err != nil {
		return err
	}
	t.diskTime = modified
	return nil
}

// scan starts over if it fails, since a log may then hold a copy that its hash does not match.
// That also frees the room of the copies, should the host's disk be full.
func (t *Tracker) scan(ctx context.Context, log *pageLog, source pageSource) error {
	if err := log.scan(ctx, source, true); err != nil {
		return errors.Join(err, t.startOver())
	}
	return context.Cause(ctx)
}

func (t *Tracker) readStopped(p *Process, regions []Region) (devices []byte, _ error) {
	ctx := context.Background()
	ram, err := openRAM(p, regions)
	if err != nil {
		return nil, err
	}
	defer ram.pagemap.Close() //nolint:errcheck // It was only read.
	if ram.inherited = t.prepared; t.forgot && t.blank == nil {
		ram.inherited = t.Memory
	}
	if err := t.scan(ctx, t.ram, ram); err != nil {
		return nil, err
	}
	if err := t.scanDisk(ctx); err != nil {
		return nil, err
	}
	// Had the monitor ended meanwhile, its id might be another process's.
	if err := p.signal("capture", syscall.Signal(0)); err != nil {
		return nil, err
	}
	if devices, err = io.ReadAll(io.NewSectionReader(t.Devices, 0, maxDevices)); err == nil && len(devices) == 0 {
		err = errors.New("the monitor saved no state")
	}
	return devices, errors.Join(err, t.Devices.Truncate(0))
}

func (t *Tracker) changes(yield func(snapshot.Page, error) bool) {
	_ = t.ram.changes(yield) && t.disk.changes(yield)
}

func (t *Tracker) markStored() error {
	err := errors.Join(t.ram.markStored(), t.disk.markStored())
	t.standalone, t.damaged = false, err != nil
	return err
}

// Close closes all files. It can be repeated.
func (t *Tracker) Close() {
	t.logs.Lock()
	defer t.logs.Unlock()
	files := []*os.File{t.Disk, t.Devices, t.Memory, t.blank, t.prepared}
	for _, log := range []*pageLog{t.ram, t.disk} {
		if log != nil {
			files = append(files, log.states, log.copies)
		}
	}
	for _, f := range files {
		_ = f.Close() // Nothing in them is needed, and some may be nil.
	}
}
