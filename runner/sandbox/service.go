package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

const (
	serviceID = "service"
	// serviceStart is how long after its start a service is waited for.
	serviceStart = time.Minute
)

// startProcesses takes up those of a snapshot. Without one, it starts the service.
func (s *Sandbox) startProcesses(life context.Context, hooks vm.Hooks) error {
	ctx, done := s.UntilStopped(life)
	defer done()
	ctx, started := s.Within(ctx, s.TransferTimeout(), "its processes did not start")
	defer started()
	if s.Restored == nil {
		return attempt.CauseOr(ctx, s.startService(ctx, hooks))
	}
	if err := s.VM.AdoptBackground(ctx, s.Restored.Processes, hooks); err != nil {
		err = attempt.CauseOr(ctx, err)
		if !errors.Is(err, attempt.ErrDrained) { // or every wake would end here
			why := "did not bring its processes back: " + s.Mask.String(err.Error())
			err = cmp.Or(attempt.Retry(life, func() error { return s.Claim.DropSnapshot(life, why) }), err)
		}
		return err
	}
	for _, p := range s.VM.Background() {
		if p.ID == serviceID {
			s.service = p
		}
	}
	for _, name := range s.Restored.Rotated {
		s.Reports.Warn(fmt.Sprintf("secret %s has changed: new commands get its new value, and processes from before keep the old one", name))
	}
	return nil
}

// startService starts the sandbox's own command, if it has one, as a background process.
func (s *Sandbox) startService(ctx context.Context, hooks vm.Hooks) (err error) {
	cmd := vm.Command{Hooks: hooks, Linger: true}
	if !s.sandboxSpec.Start {
		if cmd.Args = s.sandboxSpec.Command; len(cmd.Args) == 0 {
			return nil
		}
	} else if s.Claim.Entry.Sandbox.Template != "" && !s.VM.HasCommand() { // an E2B SDK cannot say whether to start one
		return nil
	}
	s.service, err = s.VM.Spawn(ctx, serviceID, cmd)
	return err
}

// stopService gives the service its turn to end before all processes get SIGTERM, if its image names another signal.
func (s *Sandbox) stopService(ctx context.Context) {
	if s.service == nil || s.VM.StopSignal() == syscall.SIGTERM {
		return
	}
	grace, done := s.Within(ctx, processGrace, "its service did not end")
	defer done()
	if s.service.Signal(grace, s.VM.StopSignal()) == nil {
		_, _ = s.service.Wait(grace) // however that ends, SIGTERM is next
	}
}

// dial connects to a port. It gives a service that has just started time to listen,
// since the connection may be the very one that woke the sandbox.
func (s *Sandbox) dial(ctx context.Context, port uint16) (*vm.Conn, error) {
	for {
		conn, err := s.VM.Dial(ctx, port)
		if _, refused := errors.AsType[*proto.Error](err); !refused {
			return conn, err
		}
		if !s.awaitService(ctx) {
			return nil, s.nobodyListens(port)
		}
	}
}

// awaitService waits a moment, and reports whether the service may yet begin to listen.
func (s *Sandbox) awaitService(ctx context.Context) bool {
	if s.service == nil || time.Since(s.service.StartedAt) > serviceStart {
		return false
	}
	select {
	case <-time.After(200 * time.Millisecond):
		return true
	case <-s.service.Done():
	case <-ctx.Done():
	}
	return false
}

func (s *Sandbox) nobodyListens(port uint16) error {
	p := api.Problemf(http.StatusBadGateway, "nothing in the sandbox listens on port %d", port)
	if s.service != nil {
		if exit, exited := s.service.Exited(); exited {
			p.Detail += fmt.Sprintf(`: its process "service" has ended with exit code %d; attach to it for its output`, exit.Code)
		}
	}
	return p
}
