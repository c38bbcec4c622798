package vmm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// Process is a running monitor. It has the methods of driver.Machine that do not
// depend on which monitor it is.
type Process struct {
	cmd     *exec.Cmd
	cgroup  *cgroup.Group // nil where the runner may not make one
	spec    driver.Spec
	limit   atomic.Int64 // of its memory
	console tail
	destroy func() error

	mu     sync.Mutex
	killed *driver.Exit // why Kill was first called

	done chan struct{}
	exit driver.Exit // set before done is closed
}

// Start runs a monitor for a machine of the given size. The monitor gets an
// empty environment, its own process group, and a limit on its
// memory. It dies when this process does. Its output goes to the
// console. A line of its standard error that holds any of the fatal texts ends
// the machine as driver.Crashed.
//
// The process takes over the run folder. If Start fails, it has removed the run folder.
func (d *RunDir) Start(cmd *exec.Cmd, spec driver.Spec, fatal ...string) (*Process, error) {
	group, err := d.newCgroup(spec.HostLimit())
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the monitor's cgroup: %w", err), d.Remove())
	}
	return d.start(cmd, spec, group, fatal)
}

// start takes a nil group where there can be none.
func (d *RunDir) start(cmd *exec.Cmd, spec driver.Spec, group *cgroup.Group, fatal []string) (*Process, error) {
	p := &Process{cmd: cmd, cgroup: group, spec: spec, done: make(chan struct{})}
	p.limit.Store(spec.HostLimit())
	p.destroy = sync.OnceValue(func() error {
		p.Kill(driver.Destroyed, "")
		<-p.done
		return d.Remove()
	})
	p.isolate(fatal)

	started := make(chan error)
	// The parent-death signal comes when the thread that forked ends.
	onOwnThread(func() { p.run(d.fork, started) })
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", cmd.Path, err), d.Remove())
	}
	if group == nil {
		go p.enforceLimit()
	}
	return p, nil
}

func (d *RunDir) fork(cmd *exec.Cmd) error {
	start := func() error { return cgroup.Start(cmd, d.groups...) }
	if d.Fork == nil {
		return start()
	}
	return d.Fork(start)
}

func (p *Process) isolate(fatal []string) {
	cmd := p.cmd
	cmd.Env = []string{}
	cmd.Stdout = &p.console
	cmd.Stderr = io.MultiWriter(&p.console, &lineWatcher{texts: fatal, onMatch: func(line string) { p.Kill(driver.Crashed, line) }})
	cmd.WaitDelay = 5 * time.Second // should a child of the monitor keep its output open
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// Ctrl-C must reach the runner alone, which then drains its machines.
	cmd.SysProcAttr.Setpgid = true
	// This covers the moment until the lifeline is armed.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// run sees the monitor from its start to its end.
func (p *Process) run(fork func(*exec.Cmd) error, started chan<- error) {
	oomKilled := watchOOM(p.cgroup)
	if err := fork(p.cmd); err != nil {
		started <- err
		return
	}
	line, err := newLifeline(p.Pid())
	if err != nil {
		started <- errors.Join(err, p.cmd.Process.Kill(), p.cmd.Wait())
		return
	}
	defer line.cut() //nolint:errcheck // Closing an unused pipe loses nothing.
	offerToOOMKiller(p.Pid())
	started <- nil

	p.exit = p.explain(p.cmd.Wait(), oomKilled)
	p.exit.Console = p.console.String()
	close(p.done)
}

func (p *Process) explain(waitErr error, oomKilled func() bool) driver.Exit {
	p.mu.Lock()
	killed := p.killed
	p.mu.Unlock()

	state := p.cmd.ProcessState
	if state == nil {
		return driver.Exit{Cause: driver.Crashed, Detail: waitErr.Error()}
	}
	sigkill := state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	switch {
	// A caller may see the streams break, and destroy the machine, before the
	// monitor is reaped. So an OOM kill that is certain comes first.
	case (p.cgroup != nil || sigkill && killed == nil) && oomKilled():
		return driver.Exit{Cause: driver.HostOOM, Detail: "the host's kernel killed the monitor for lack of memory"}
	case killed != nil && (sigkill || killed.Cause != driver.Destroyed):
		return *killed
	case state.Success():
		return driver.Exit{Cause: driver.Halted, Detail: "the guest rebooted, powered off or panicked"}
	}
	return driver.Exit{Cause: driver.Crashed, Detail: "the monitor ended with " + state.String()}
}

// Pid is the monitor's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Pause stops the monitor, and so the guest and all its devices.
func (p *Process) Pause() error { return p.signal("pause", syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() error { return p.signal("resume", syscall.SIGCONT) }

func (p *Process) signal(verb string, sig os.Signal) error {
	if err := p.cmd.Process.Signal(sig); err != nil {
		return fmt.Errorf("%s the machine: %w", verb, err)
	}
	return nil
}

// Kill ends the monitor without waiting, and gives the cause for Wait to report.
func (p *Process) Kill(cause driver.Cause, detail string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed == nil {
		p.killed = &driver.Exit{Cause: cause, Detail: detail}
	}
	_ = p.cmd.Process.Kill() // It fails only if the monitor has already ended.
}

// Done is closed once the monitor has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the monitor has ended, and says why it did.
func (p *Process) Wait() driver.Exit {
	<-p.done
	return p.exit
}

// Destroy ends the monitor and removes its run folder. It can be repeated.
func (p *Process) Destroy() error { return p.destroy() }
