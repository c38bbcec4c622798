package platform

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/rootfs"
)

// RunUnderGVisor is Run where the host has made the network, and makes the root.
func RunUnderGVisor() error {
	// The driver's proxy holds this connection for the guest's whole life, and the runner connects to that.
	return run(new(gVisor), func(handlers proto.Handlers) error { return handlers.Serve(os.Stdin) })
}

// gVisor is the [agent.Platform] under gVisor.
type gVisor struct {
	oomKiller *oomKiller
	hostname  hostname
}

// Mount is the host's work.
func (*gVisor) Mount(proto.Setup) error { return nil }

func (g *gVisor) Enter(setup proto.Setup, _ io.Reader) (_ agent.Files, err error) {
	scope := rootfs.NewScope(rootfs.Root, setup.Persist)
	// gVisor mounts its only devpts itself.
	if err := populate(setup, mount.Point{Source: "/dev/pts", Target: inRoot("/dev") + "/pts", Flags: unix.MS_BIND}); err != nil {
		return nil, err
	}
	if err := enterRoot(rootfs.Root); err != nil {
		return nil, err
	}
	if g.oomKiller, err = newOOMKiller(setup.Memory); err != nil {
		return nil, fmt.Errorf("limit memory: %w", err)
	}
	go func() { log.Fatalf("limit memory: %v", g.oomKiller.watch()) }()
	return hostFiles{scope}, nil
}

func (g *gVisor) NewGroup(oomGroup bool) (agent.Group, error) {
	return g.oomKiller.newGroup(oomGroup), nil
}

// Limit has no way to make a command wait. What outruns its grant meets the host's limit.
func (g *gVisor) Limit(grant int64, final bool) error {
	if final {
		g.oomKiller.limit.Store(grant)
	}
	return nil
}

func (g *gVisor) AwaitUse(bytes int64, hungUp <-chan struct{}) error {
	return awaitUse(bytes, g.oomKiller.held, func() bool { return false }, g.oomKiller.stirred, hungUp)
}

// SetTime has nothing to do, since the clock is the host's.
func (*gVisor) SetTime(time.Time) error { return nil }

// Refresh has only the name to set, since the entropy is the host's too.
func (g *gVisor) Refresh(fresh proto.Refresh) error { return g.hostname.set(fresh.Hostname) }

// Freeze is for snapshots, and gVisor has none.
func (*gVisor) Freeze(bool) error { return errors.ErrUnsupported }

// Idle leaves the answer to the groups, which no process can leave.
func (*gVisor) Idle() bool { return true }

// Load has no cache to report, since that is the host's.
func (g *gVisor) Load() (load proto.Load, err error) {
	var reaped unix.Rusage
	load.Memory, err = g.oomKiller.held()
	err = errors.Join(err, unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped))
	load.CPU = time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	for _, p := range processes() {
		// After the name come the state and ten more fields, and then four times in hundredths of a second.
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/stat") // A process that is gone has none.
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) >= 15 {
			for _, ticks := range fields[11:15] {
				load.CPU += time.Duration(counters(ticks).number()) * 10 * time.Millisecond
			}
		}
	}
	return load, err
}

// hostFiles are scanned by the host, which passes on none of these calls.
type hostFiles struct{ rootfs.Scope }

func (hostFiles) Scan(io.Writer) error { return errors.ErrUnsupported }

func (hostFiles) ScanLive(io.Writer, time.Duration, sync.Locker) (proto.Scanned, error) {
	return proto.Scanned{}, errors.ErrUnsupported
}

func (hostFiles) Changed() (bool, error) { return false, errors.ErrUnsupported }

func (hostFiles) AckScan() {}

func (hostFiles) Settle() error { return errors.ErrUnsupported }
