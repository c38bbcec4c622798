package agent

import (
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// command is a [process.Process] of the guest's kernel, with all that it starts.
type command struct {
	proto.Command
	input
	agent   *agent
	report  *reporter
	group   Group
	outputs []output
	pid     int
	exited  <-chan syscall.WaitStatus
	// killed says that the host asked for SIGKILL, which is then no sign of an OOM.
	killed atomic.Bool
	// doneWriting ends its time among the agent's writers.
	doneWriting func()
}

// start starts a command in a group of its own.
func (a *agent) start(request proto.Command, host *process.Host) (process.Process, error) {
	if request.Time.After(time.Now()) {
		warn("move the clock on", a.platform.SetTime(request.Time))
	}
	l, err := resolve(request)
	if err != nil {
		return nil, err
	}
	a.pruneLingering()
	group, err := a.platform.NewGroup(request.OOMGroup)
	if err != nil {
		return nil, err
	}
	c := &command{Command: request, agent: a, report: newReporter(host), group: group, doneWriting: a.addWriter()}
	a.reporters.add(c.report) // before it runs, since it may use the socket at once
	if err := c.spawn(l); err != nil {
		c.release()
		return nil, err
	}
	if request.ReportPID {
		warn("report a start", host.SendJSON(proto.KindStarted, c.pid))
	}
	c.report.start()
	return c, nil
}

func (c *command) Signal(signal syscall.Signal) {
	if signal == syscall.SIGKILL {
		c.killed.Store(true)
	}
	// The end of the main process takes the rest with it, unless they may
	// linger. Then they get the signal too, as a shell's job would. A stop signal
	// asks the main process to end the rest in its own way.
	warn("signal command", c.agent.reaper.signal(c.pid, signal, c.Linger && signal != c.StopSignal))
}

// Wait returns once the command's output is sent, and its processes are dead or left to linger.
func (c *command) Wait() proto.Exit {
	defer c.release()
	var forwarding sync.WaitGroup
	for _, out := range c.outputs {
		forwarding.Go(func() { warn("forward output", out.forward(c.report.host.Writer(out.kind))) })
	}
	memory := &memoryWatch{command: c}
	status := memory.untilExit()
	if !c.Linger || c.killed.Load() {
		warn("kill leftover processes", c.group.Kill())
	}
	for _, out := range c.outputs {
		warn("finish output", out.finish())
	}
	forwarding.Wait()

	exit := proto.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		exit.Code = 128 + int(status.Signal())
	}
	exit.OOM, exit.PeakMemory = memory.result(status)
	return exit
}

// release lets go of a command whose main process has ended, or never began.
func (c *command) release() {
	c.report.close()
	_ = c.file.Close() // its input, if it has any; for a terminal, this is a hang-up
	for _, out := range c.outputs {
		go out.discard()
	}
	c.agent.lingering.add(c.group)
	c.agent.reporters.remove(c.report)
	c.doneWriting()
	time.AfterFunc(pruneDelay, c.agent.pruneLingering)
}
