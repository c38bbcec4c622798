package agent

import (
	"errors"
	"log"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// process is a running command.
type process struct {
	reaper   *reaper
	group    Group
	oomGroup bool
	outputs  []output
	pid      int
	exited   <-chan syscall.WaitStatus
	// killed says that the host asked for SIGKILL, which is then no sign of an OOM.
	killed atomic.Bool
}

// run serves a Run call from the start of the command to its exit.
func (a *Agent) run(request proto.Frame, stream *proto.Stream) error {
	var cmd proto.Command
	if err := request.Decode(&cmd); err != nil {
		return err
	}
	// The command may use the socket at once, but no event may precede the Done.
	report := newReporter(stream)
	a.foreground.CompareAndSwap(nil, report)
	defer report.close()
	defer a.foreground.CompareAndSwap(report, nil)

	p, err := a.spawn(cmd)
	if err != nil {
		return err
	}
	// From here on, a failure to send means that the host has hung up. Then
	// obey kills the command, and what follows cleans up.
	_ = stream.SendDone(nil)
	report.open()
	go p.obey(stream, report)

	exit := p.wait(stream)
	report.close()
	a.foreground.CompareAndSwap(report, nil)
	warn("release command", p.release())
	return errors.Join(stream.SendJSON(proto.KindExit, exit), stream.Close())
}

// obey carries out what the host sends, and kills the command when the call ends.
func (p *process) obey(stream *proto.Stream, report *reporter) {
	defer close(report.answers)
	for {
		frame, err := stream.Receive()
		switch {
		case err != nil:
			warn("end abandoned command", errors.Join(stream.Close(), p.reaper.signal(p.pid, syscall.SIGKILL)))
			return
		case frame.Kind == proto.KindSignal && len(frame.Payload) == 1:
			signal := syscall.Signal(frame.Payload[0])
			if signal == syscall.SIGKILL {
				p.killed.Store(true)
			}
			// The end of the main process takes the rest of its group with it.
			warn("signal command", p.reaper.signal(p.pid, signal))
		default:
			report.answers <- frame.Outcome()
		}
	}
}

// wait returns once all of the command's processes are dead and its output is sent.
func (p *process) wait(stream *proto.Stream) proto.Exit {
	var forwarding sync.WaitGroup
	for _, out := range p.outputs {
		forwarding.Go(func() { warn("forward output", out.forward(stream)) })
	}
	memory := &memoryWatch{process: p, childOOM: func() {
		warn("report OOM", stream.Send(proto.KindChildOOM, nil))
	}}
	status := memory.untilExit()
	warn("kill leftover processes", p.group.Kill())
	for _, out := range p.outputs {
		warn("finish output", out.finish())
	}
	forwarding.Wait()

	exit := proto.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		exit.Code = 128 + int(status.Signal())
	}
	exit.OOM, exit.PeakMemory = memory.verdict(status)
	return exit
}

func (p *process) release() error {
	err := p.group.Close()
	for _, out := range p.outputs {
		err = errors.Join(err, out.pipe.Close())
	}
	return err
}

// warn writes an error to the console, when there is no caller to take it.
func warn(doing string, err error) {
	if err != nil {
		log.Printf("%s: %v", doing, err)
	}
}
