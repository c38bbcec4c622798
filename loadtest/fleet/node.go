package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest/child"
)

// Node is one program of the fleet, through all its restarts.
type Node struct {
	Name string
	// Dir holds its data, and is beside its log.
	Dir string

	fleet *Fleet
	port  int
	args  []string
	// ready passes once the node serves. Its log is what this run has printed.
	ready   func(ctx context.Context, log string) error
	running atomic.Pointer[process]
}

// process is one run of a node.
type process struct {
	*exec.Cmd
	logStart int64
	exited   chan struct{}
	// mustLive is set from when it is ready until it is told to end.
	mustLive atomic.Bool
}

func (f *Fleet) newNode(kind string, index, firstPort int) *Node {
	name := fmt.Sprintf("%s-%d", kind, index+1)
	return &Node{Name: name, Dir: filepath.Join(f.cfg.Dir, name), fleet: f, port: firstPort + index}
}

// configure writes a file into the node's folder, and returns its path.
func (n *Node) configure(name, text string) (string, error) {
	path := filepath.Join(n.Dir, name)
	return path, errors.Join(os.MkdirAll(n.Dir, 0o700), os.WriteFile(path, []byte(text), 0o600))
}

func (n *Node) logPath() string { return n.Dir + ".log" }

// Start starts the node with any further flags, and returns once it is ready.
// Like a service manager, it starts again a daemon that found the stores down.
func (n *Node) Start(ctx context.Context, flags ...string) error {
	var p *process
	var lastWords string
	return poll(ctx, n.Name, func(ctx context.Context) (err error) {
		if p == nil {
			if p, err = n.spawn(flags); err != nil {
				return err
			}
			n.running.Store(p)
		}
		exited := isClosed(p.exited)
		log, err := readFrom(n.logPath(), p.logStart)
		if exited {
			p, lastWords = nil, "; it exited with: "+log[max(0, len(log)-1000):]
			Sleep(ctx, time.Second)
			err = errors.New("not running")
		} else if err == nil {
			err = n.ready(ctx, log)
		}
		if err != nil {
			return fmt.Errorf("%w%s", err, lastWords)
		}
		p.mustLive.Store(true)
		return nil
	})
}

func (n *Node) spawn(flags []string) (*process, error) {
	log, err := os.OpenFile(n.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // only the node writes to it
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	p := &process{Cmd: exec.Command(n.args[0], slices.Concat(n.args[1:], flags)...), logStart: info.Size(), exited: make(chan struct{})}
	p.Stdout, p.Stderr, p.Env = log, log, environment()
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	ended, err := child.Start(p.Cmd)
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		if <-ended; p.mustLive.Load() {
			n.fleet.report("%s ended by itself (%v): see %s", n.Name, p.ProcessState, n.logPath())
		}
	}()
	return p, nil
}

// environment keeps the user's own settings from steering the fleet's daemons.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "REKINDLE_") && !strings.HasPrefix(entry, "REKINDLE_DATA_DIR=")
	})
}

// Freeze stops the node as SIGSTOP does. Its children run on.
func (n *Node) Freeze() { n.signal(syscall.SIGSTOP) }

// Thaw continues a frozen node.
func (n *Node) Thaw() { n.signal(syscall.SIGCONT) }

func (n *Node) signal(signal os.Signal) {
	if p := n.running.Load(); p != nil {
		_ = p.Process.Signal(signal) // it fails only if the node has ended
	}
}

// Kill is kill -9. It returns once the node's children have died too.
func (n *Node) Kill() {
	p := n.running.Load()
	if p == nil || isClosed(p.exited) {
		return
	}
	p.mustLive.Store(false)
	n.Freeze() // so that it has no more children than these
	children := n.children()
	n.signal(syscall.SIGKILL)
	<-p.exited
	for _, child := range children {
		if !exitsSoon(child) {
			n.fleet.report("process %d outlived %s (killing it: %v)", child.Pid, n.Name, child.Kill())
		}
	}
}

// Stop sends SIGTERM, which drains a runner, and kills the node if ctx ends first.
func (n *Node) Stop(ctx context.Context) {
	p := n.running.Load()
	if p == nil || !p.mustLive.Swap(false) {
		n.Kill()
		return
	}
	n.signal(syscall.SIGTERM)
	n.Thaw()
	select {
	case <-p.exited:
	case <-ctx.Done():
		n.Kill()
	}
	if !p.ProcessState.Success() {
		n.fleet.report("%s did not stop cleanly (%s): see %s", n.Name, p.ProcessState, n.logPath())
	}
}

func (n *Node) proc(name string) string {
	return fmt.Sprintf("/proc/%d/%s", n.running.Load().Process.Pid, name)
}

// children returns the node's child processes, which for a runner are its VMs.
func (n *Node) children() (found []*os.Process) {
	lists, _ := filepath.Glob(n.proc("task/*/children")) // the pattern is sound
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			// The handle is a pidfd, which never reaches a later owner of the number.
			if pid, err := strconv.Atoi(field); err == nil {
				child, _ := os.FindProcess(pid) // it cannot fail on Linux
				found = append(found, child)
			}
		}
	}
	return found
}

// exitsSoon counts a zombie as dead, since a container may have no init to reap it.
func exitsSoon(p *os.Process) bool {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid))
		if err != nil || strings.Contains(string(stat), ") Z ") {
			return true
		}
	}
	return false
}

// Usage is what a node holds at one moment.
type Usage struct {
	// Memory is its resident anonymous memory, in bytes.
	Memory int64
	// Files counts its open files and sockets.
	Files int
}

// Usage measures a running node, without its children.
func (n *Node) Usage() (Usage, error) {
	status, err1 := os.ReadFile(n.proc("status"))
	files, err2 := os.ReadDir(n.proc("fd"))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib int64
	_, err3 := fmt.Sscan(rest, &kib)
	if err := errors.Join(err1, err2, err3); err != nil {
		return Usage{}, fmt.Errorf("measure %s: %w", n.Name, err)
	}
	return Usage{Memory: kib << 10, Files: len(files)}, nil
}

func readFrom(path string, offset int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.NewSectionReader(file, offset, math.MaxInt64-offset))
	return string(text), errors.Join(err, file.Close())
}
