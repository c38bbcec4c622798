package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Scope is the part of a root that checkpoints cover.
type Scope tree.Options

// NewScope takes the folders to persist, or none for all.
func NewScope(root string, persist []string) Scope {
	// The upper layer knows files by their real paths: /lib/x is /usr/lib/x there.
	s := Scope{SkipPrefix: layout.DraftPrefix}
	for _, dir := range persist {
		s.Include = append(s.Include, mount.Resolve(root, dir))
	}
	for _, dir := range proto.Volatile {
		s.Exclude = append(s.Exclude, mount.Resolve(root, dir))
	}
	for _, file := range EtcFiles {
		s.Exclude = append(s.Exclude, mount.ResolveParent(root, file))
	}
	return s
}

// Persisted reports whether a path is covered. The caller has entered the root.
func (s Scope) Persisted(name string) bool {
	return tree.Options(s).Covers(mount.ResolveParent("", name))
}

// Changes tracks the overlay's upper layer, from any thread and any root.
type Changes struct {
	Scope
	tree *tree.Tree
	disk *disk
	// image and upper lead to those layers from any root.
	image  *os.File
	upper  string
	stores stores

	mu sync.Mutex
	// What the disk's counter read at the start of the last scan, and of the last that was committed.
	scanned, committed uint64
}

func newChanges(scope Scope) (*Changes, error) {
	disk, err := openDisk(diskDir)
	if err != nil {
		return nil, err
	}
	image, err := os.Open(imageDir)
	if err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	upper := fmt.Sprintf("/proc/self/fd/%d/upper", disk.root.Fd())
	return &Changes{Scope: scope, tree: tree.New(upper, tree.Options(scope)), disk: disk, image: image, upper: upper}, nil
}

// Changed reports whether anything was written to the disk, in scope or not, since
// the last committed scan began. It reads no file and stops no program.
func (c *Changes) Changed() (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	written, err := c.disk.sync()
	return written != c.committed, err
}

// Settle has Changed pass over all that was written so far. Scans still find it.
func (c *Changes) Settle() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.committed, err = c.disk.sync()
	return err
}

// Scan writes the changes since the last AckScan. The task must be frozen.
func (c *Changes) Scan(w io.Writer) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.scanned, err = c.disk.sync(); err != nil {
		return err
	}
	return c.tree.Scan(w)
}

// ScanLive is Scan while the task runs. Its outcome is consistent if nothing
// was written meanwhile. To see to that, it has freeze hold writes back until
// the scan is over, or for maxBlock if that is sooner.
func (c *Changes) ScanLive(w io.Writer, maxBlock time.Duration, freeze func(frozen bool) error) (_ proto.Scanned, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if maxBlock == 0 {
		return c.scanLive(w, func() bool { return false })
	}
	// This leaves little to write out while writes are blocked.
	if _, err := c.disk.sync(); err != nil {
		return proto.Scanned{}, err
	}
	thaw := sync.OnceValue(func() error { return freeze(false) })
	defer func() { err = errors.Join(err, thaw()) }()
	if err := freeze(true); err != nil {
		return proto.Scanned{}, err
	}
	overdue := time.AfterFunc(maxBlock, func() { _ = thaw() }) // The deferred call reports its error.
	defer overdue.Stop()
	return c.scanLive(w, overdue.Stop)
}

func (c *Changes) scanLive(w io.Writer, stillFrozen func() bool) (scanned proto.Scanned, err error) {
	synced := time.Now()
	if c.scanned, err = c.disk.sync(); err != nil {
		return scanned, err
	}
	began := time.Now()
	if scanned.Reading, err = c.tree.ScanLive(w, synced); err != nil {
		return scanned, err
	}
	scanned.Walking = time.Since(began) - scanned.Reading
	if scanned.Consistent = stillFrozen(); !scanned.Consistent {
		var written uint64
		written, err = c.disk.sync()
		scanned.Consistent = written == c.scanned
	}
	return scanned, err
}

// FreezeDisk makes every write to the disk wait, or lets them go on. Programs
// that write nothing do not notice. Only a guest may call it: on a host, the
// writers could not even be killed if their runner died meanwhile.
func (c *Changes) FreezeDisk(frozen bool) error { return c.disk.freeze(frozen) }

// AckScan records that the last scan is stored.
func (c *Changes) AckScan() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tree.AckScan()
	c.committed = c.scanned
}

// Close lets go of the disks.
func (c *Changes) Close() error { return errors.Join(c.disk.Close(), c.image.Close()) }
