// Package agent serves a runner's calls inside a guest: it writes the task's
// files, runs its commands and answers its socket. It needs no more than a
// Linux process environment. Disks, mounts and cgroups are the [Platform]'s.
package agent

import (
	"errors"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/internal/watch"
	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// Platform is the machine under the agent.
type Platform interface {
	// SetTime sets the clock, even back.
	SetTime(time.Time) error
	// Mount mounts the disks. Enter then makes the task's file system this process's root, having restored
	// the checkpoint's files if restore is not nil. Each is called once, before all that follows.
	Mount(proto.Setup) error
	Enter(setup proto.Setup, restore io.Reader) (Files, error)
	proto.Memory
	// Refresh moves the clock on, sets the host name and adds entropy.
	Refresh(proto.Refresh) error
	// Freeze stops all commands, or lets them go on.
	Freeze(frozen bool) error
	// Load leaves out the disk.
	Load() (proto.Load, error)
	// Idle reports whether nothing is left that could change a file. A process may have left its group.
	Idle() bool
	// NewGroup makes a home for one command's processes.
	NewGroup(oomGroup bool) (Group, error)
}

// Files tracks the changes to the task's file system.
type Files interface {
	// Scan writes the changes since the last AckScan, with all commands frozen.
	Scan(w io.Writer) error
	// ScanLive is Scan while the commands run. It may hold their writes back for maxBlock,
	// and meanwhile lock starts, which keeps new commands from starting.
	ScanLive(w io.Writer, maxBlock time.Duration, starts sync.Locker) (proto.Scanned, error)
	// Changed reports, at next to no cost, whether a scan might find anything.
	Changed() (bool, error)
	AckScan()
	// Settle has Changed pass over all that was written so far. Scans still find it.
	Settle() error
	// Persisted reports whether scans cover a path.
	Persisted(path string) bool
}

// Group holds a command and all of its descendants.
type Group interface {
	// Enter sets what makes the next process start inside the group.
	Enter(attr *syscall.SysProcAttr) error
	Usage() (Usage, error)
	// Kill returns once every process in the group is dead.
	Kill() error
	Empty() bool
	// Close removes a group that is empty.
	Close() error
}

// Usage is a group's memory at one moment, in bytes.
type Usage struct {
	// Held is anonymous and shared memory, which cannot be reclaimed.
	Held int64
	// Kernel is what the kernel holds for the group, and Cache the page cache.
	Kernel, Cache int64
	// Peak is the highest that the sum of the three has been.
	Peak int64
	// OOMKills counts the processes killed for memory.
	OOMKills int
}

// agent is the guest's side of the protocol.
type agent struct {
	platform Platform
	reaper   *reaper
	requests *request.Table
	callers  list[*caller]

	// These are set when the guest is prepared, or else configured.
	mounted bool
	files   Files
	user    account.Account

	// reporters are the running commands'. The socket's requests go to the oldest.
	reporters list[*reporter]
	// lingering are the groups that have outlived their main process.
	lingering list[Group]
	// terminating says that every process has been sent SIGTERM.
	terminating atomic.Bool
	// frozen is held during a scan or a freeze, when no process may start.
	frozen sync.Mutex
	// freezing guards awaitsRefresh, which is set from a Freeze call to the next Refresh.
	freezing      sync.Mutex
	awaitsRefresh bool
	// writing is shared by the calls that change files, which a scan waits for.
	writing sync.RWMutex
	// writers counts the commands and calls that may be changing files, and woken has a value once one has begun.
	writers atomic.Int32
	woken   chan struct{}
}

// Handlers returns the calls of a guest. From now on, all children of this process are reaped.
func Handlers(platform Platform) proto.Handlers {
	a := &agent{platform: platform, reaper: newReaper(), requests: request.NewTable(), woken: make(chan struct{}, 1)}
	processes, watches := process.NewTable(a.start), new(watch.Table)
	return proto.Handlers{
		proto.KindPrepare:     proto.Decode(a.prepare),
		proto.KindWriteFiles:  proto.HandleWriteFiles(a.persisted, a.writeFile),
		proto.KindRun:         proto.Decode(processes.Run),
		proto.KindAttach:      proto.Decode(processes.Attach),
		proto.KindTerminate:   a.terminate,
		proto.KindGrant:       proto.HandleGrant(platform),
		proto.KindRefresh:     proto.Decode(a.refresh),
		proto.KindFreeze:      a.freeze,
		proto.KindMeasure:     a.measure,
		proto.KindGet:         proto.Decode(get),
		proto.KindPut:         proto.Decode(a.put),
		proto.KindRemove:      proto.Decode(a.remove),
		proto.KindDescribe:    proto.Decode(walk),
		proto.KindMakeFolder:  proto.Decode(a.makeFolder),
		proto.KindMove:        proto.Decode(a.move),
		proto.KindHome:        proto.Decode(home),
		proto.KindWatchFolder: proto.Decode(watches.Add),
		proto.KindTakeEvents:  proto.Decode(watches.Take),
		proto.KindUnwatch:     proto.Decode(watches.Remove),
		proto.KindDial:        proto.Decode(dial),
		proto.KindScan:        proto.HandleScan(a.scan),
		proto.KindLiveScan:    proto.HandleLiveScan(a.scanLive),
		proto.KindWatch:       proto.HandleWatch(a.changed),
		proto.KindAckScan:     proto.HandleAckScan(a.ackScan),

		proto.KindListRequests: proto.Decode(a.requests.ServeList),
		proto.KindReadRequest:  proto.Decode(a.requests.ServeRead),
		proto.KindAnswer:       proto.Decode(a.requests.ServeAnswer),
		proto.KindActivity:     a.activity,
		proto.KindListDaemons:  a.listDaemons,
		proto.KindSignalDaemon: proto.Decode(a.signalDaemon),
	}.AfterConfigure(a.setUp)
}

func (a *agent) measure(_ proto.Frame, stream *proto.Stream) error {
	var disk syscall.Statfs_t
	load, err := a.platform.Load()
	if err := errors.Join(err, syscall.Statfs("/", &disk)); err != nil {
		return err
	}
	load.DiskUsed, load.DiskSize = int64(disk.Blocks-disk.Bfree)*disk.Bsize, int64(disk.Blocks)*disk.Bsize
	return stream.SendJSON(proto.KindLoad, load)
}

// warn writes an error to the console, when there is no caller to take it.
func warn(doing string, err error) {
	if err != nil {
		log.Printf("%s: %v", doing, err)
	}
}
