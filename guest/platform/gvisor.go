package platform

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/stage"
)

// RunUnderGVisor is Run where the host has made the network, and makes the root.
func RunUnderGVisor() error {
	// The driver's proxy holds this connection for the guest's whole life, and the runner connects to that.
	return run(new(sandbox), func(handlers proto.Handlers) error { return handlers.Serve(os.Stdin) })
}

// sandbox is the [agent.Platform] under gVisor.
type sandbox struct {
	oomKiller *oomKiller
}

func (s *sandbox) Setup(config proto.Config, _ io.Reader) (_ agent.Files, err error) {
	if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
		return nil, fmt.Errorf("set host name %q: %w", config.Hostname, err)
	}
	scope := stage.NewScope(stage.Root, config.Persist)
	// gVisor mounts its only devpts itself.
	if err := furnish(config, mount.Point{Source: "/dev/pts", Target: inRoot("/dev") + "/pts", Flags: unix.MS_BIND}); err != nil {
		return nil, err
	}
	if err := enterRoot(stage.Root); err != nil {
		return nil, err
	}
	if s.oomKiller, err = newOOMKiller(config.Memory); err != nil {
		return nil, fmt.Errorf("limit memory: %w", err)
	}
	go func() { log.Fatalf("limit memory: %v", s.oomKiller.watch()) }()
	return hostFiles{scope}, nil
}

func (s *sandbox) NewGroup(oomGroup bool) (agent.Group, error) {
	return s.oomKiller.newFamily(oomGroup), nil
}

// hostFiles are scanned by the host, which passes on none of these calls.
type hostFiles struct{ stage.Scope }

func (hostFiles) Scan(io.Writer) error { return errors.ErrUnsupported }

func (hostFiles) ScanLive(io.Writer, time.Duration) (proto.Scanned, error) {
	return proto.Scanned{}, errors.ErrUnsupported
}

func (hostFiles) Changed() (bool, error) { return false, errors.ErrUnsupported }

func (hostFiles) Commit() {}
