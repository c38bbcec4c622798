package agent

import (
	"bytes"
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
	linger   bool
	input    *input // nil if it takes none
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
	a.reporters.add(report)
	defer report.close()
	defer a.reporters.remove(report)

	p, err := a.spawn(cmd)
	if err != nil {
		return err
	}
	// From here on, a failure to send means that the host has hung up. Then
	// obey kills the command, and what follows cleans up.
	_ = stream.SendDone(nil)
	report.open()
	go p.obey(stream, report)

	exit := p.wait(stream, cmd.WatchMemory)
	report.close()
	a.reporters.remove(report)
	a.release(p)
	defer a.pruneLingering() // the host need not wait for that
	return errors.Join(stream.SendJSON(proto.KindExit, exit), stream.Close())
}

// obey carries out what the host sends, and kills the command when the call ends.
func (p *process) obey(stream *proto.Stream, report *reporter) {
	defer close(report.answers)
	pieces := make(chan []byte, 1)
	endInput := sync.OnceFunc(func() { close(pieces) })
	defer endInput()
	go p.input.feed(pieces, stream)
	for ended := false; ; {
		frame, err := stream.Receive()
		switch {
		case err != nil:
			p.killed.Store(true)
			warn("end abandoned command", errors.Join(stream.Close(), p.reaper.signal(p.pid, syscall.SIGKILL, false)))
			return
		case frame.Kind == proto.KindSignal && len(frame.Payload) == 1:
			signal := syscall.Signal(frame.Payload[0])
			if signal == syscall.SIGKILL {
				p.killed.Store(true)
			}
			// The end of the main process takes the rest with it, unless they may
			// linger. Then they get the signal too, as a shell's job would.
			warn("signal command", p.reaper.signal(p.pid, signal, p.linger))
		case frame.Kind == proto.KindData && ended:
			_ = stream.Send(proto.KindReady, nil) // The next Receive fails too.
		case frame.Kind == proto.KindData:
			pieces <- bytes.Clone(frame.Payload)
		case frame.Kind == proto.KindEnd:
			ended = true
			endInput()
		case frame.Kind == proto.KindResize:
			warn("resize terminal", p.input.resize(frame))
		default:
			report.answers <- frame.Outcome()
		}
	}
}

// wait returns once the command's output is sent, and its processes are dead or left to linger.
func (p *process) wait(stream *proto.Stream, watchMemory bool) proto.Exit {
	var forwarding sync.WaitGroup
	for _, out := range p.outputs {
		forwarding.Go(func() { warn("forward output", out.forward(stream)) })
	}
	memory := &memoryWatch{process: p, childOOM: func() {
		warn("report OOM", stream.Send(proto.KindChildOOM, nil))
	}}
	if watchMemory {
		memory.changed = func(held int64) { warn("report memory", stream.SendJSON(proto.KindMemory, held)) }
	}
	status := memory.untilExit()
	if !p.linger || p.killed.Load() {
		warn("kill leftover processes", p.group.Kill())
	}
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

// warn writes an error to the console, when there is no caller to take it.
func warn(doing string, err error) {
	if err != nil {
		log.Printf("%s: %v", doing, err)
	}
}
