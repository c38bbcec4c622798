// Package agent serves a runner's calls inside a guest: it writes the task's
// files, runs its commands and answers its socket. It needs no more than a
// Linux process environment. Disks, mounts and cgroups are the [Platform]'s.
package agent

import (
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Platform is the machine under the agent.
type Platform interface {
	// Setup makes the task's file system this process's root, having restored
	// the checkpoint's files if restore is not nil. It is called first, and once.
	Setup(config proto.Config, restore io.Reader) (Files, error)
	// NewGroup makes a home for one command's processes.
	NewGroup(oomGroup bool) (Group, error)
}

// Files tracks the changes to the task's file system.
type Files interface {
	// Scan writes the changes since the last Commit, with all commands frozen.
	Scan(w io.Writer) error
	// ScanLive is Scan while the commands run. It may hold their writes back for pause.
	ScanLive(w io.Writer, pause time.Duration) (proto.Scanned, error)
	// Changed reports, at next to no cost, whether a scan might find anything.
	Changed() (bool, error)
	Commit()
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

// Agent is the guest's side of the protocol.
type Agent struct {
	platform Platform
	reaper   *reaper

	configurer proto.Configurer
	// task is set once the guest is configured.
	task atomic.Pointer[task]
	// reporters are the running commands'. The socket's requests go to the oldest.
	reporters list[*reporter]
	// lingering are the groups that have outlived their main process.
	lingering list[Group]
	// frozen is held during a scan, when no process may start.
	frozen sync.Mutex
	// writing is shared by the calls that change files, which a scan waits for.
	writing sync.RWMutex
	// busy counts the calls under way that may change files, and stirred has a value once one has begun.
	busy    atomic.Int32
	stirred chan struct{}
}

// New returns an agent, which from now on reaps all children of this process.
func New(platform Platform) *Agent {
	return &Agent{platform: platform, reaper: newReaper(), stirred: make(chan struct{}, 1)}
}

// Blank reports whether no task data has entered yet, so that the guest may
// serve another control connection.
func (a *Agent) Blank() bool { return a.configurer.Blank() }

// Handle is the agent's [proto.Handler].
func (a *Agent) Handle(request proto.Frame, stream *proto.Stream) error {
	if request.Kind == proto.KindConfigure {
		return a.configurer.Serve(request, stream, a.setUp)
	}
	task := a.task.Load()
	if task == nil {
		return proto.ErrBlank
	}
	if request.Kind == proto.KindRun || request.Kind == proto.KindPut || request.Kind == proto.KindRemove {
		defer a.stir()()
	}
	switch request.Kind {
	case proto.KindWriteFile:
		return task.writeFile(request, stream)
	case proto.KindRun:
		return a.run(request, stream)
	case proto.KindScan:
		return a.scan(task.files, stream)
	case proto.KindLiveScan:
		return proto.ServeLiveScan(request, stream, task.files.ScanLive)
	case proto.KindWatch:
		return a.watch(task.files, request, stream)
	case proto.KindCommit:
		task.files.Commit()
		return nil
	case proto.KindTerminate:
		return a.terminate(stream)
	case proto.KindGet, proto.KindPut, proto.KindRemove:
		return a.serveFile(task, request, stream)
	case proto.KindDial:
		return dial(request, stream)
	}
	return request.Unexpected()
}

func (a *Agent) scan(files Files, stream *proto.Stream) error {
	stream.CloseOnHangUp()
	a.writing.Lock()
	defer a.writing.Unlock()
	a.frozen.Lock()
	defer a.frozen.Unlock()
	return files.Scan(stream.Writer(proto.KindData))
}
