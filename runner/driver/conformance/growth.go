package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

func growable() vm.Config {
	return vm.Config{VCPUs: 1, Memory: 512 * mib, Grant: 32 * mib, Disk: 512 * mib}
}

// growth has a guest fill its page cache, which must not count, and then take far more than its grant at once.
func (s *suite) growth(t *testing.T) {
	const cached, taken = 160, 100
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	g := s.boot(t, growable())
	asked := make(chan error, 1)
	go func() { asked <- g.AwaitUse(ctx, 28*mib) }()

	g.output(t, fmt.Sprintf("dd if=/dev/zero of=file bs=1M count=%d", cached))
	must(t, g.Changes(ctx, io.Discard)) // the init reads the file too
	select {
	case err := <-asked:
		t.Fatalf("the page cache made the guest ask for memory (%v)", err)
	default:
	}
	if held := anonymous(monitor(t)); s.linux() && held > (cached+20)*mib {
		t.Errorf("with a grant of 32 MiB, the monitor holds %d", held/mib)
	}

	p, err := g.Run(ctx, vm.Command{Args: []string{"sh", "-c", fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | { sleep 1; head -c 1; }", taken)}, OOMGroup: true})
	must(t, errors.Join(err, <-asked))
	if _, ended := p.Exited(); ended && s.linux() {
		t.Fatal("the command did not wait for its memory")
	}
	must(t, errors.Join(g.Grow(128*mib), g.EndGrowth(ctx)))
	if exit, err := p.Wait(ctx); err != nil || exit.OOM || exit.Code != 0 {
		t.Fatalf("with the larger grant, the command ended as %+v, %v", exit, err)
	}
	if shared := g.number(t, "stat -f -c %b /dev/shm") * 4096; shared < 128*mib {
		t.Errorf("/dev/shm holds only %d MiB", shared/mib)
	}
	if _, exit, err := g.try(t, "dd if=/dev/zero bs=160M count=1 | sleep 60"); err != nil || !exit.OOM {
		t.Errorf("past a final grant, the command ended as %+v, %v", exit, err)
	}
}

// misled tells a guest of no grant, as if it were one that ignores its own.
type misled struct {
	driver.Driver
	grant int64
}

func (m misled) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	spec.Grant = m.grant
	return m.Driver.Start(ctx, spec)
}

func (s *suite) grantIsEnforced(t *testing.T) {
	lied, config := *s, growable()
	lied.driver, config.Grant = misled{s.driver, config.Grant}, 0
	_, _, err := lied.boot(t, config).try(t, "dd if=/dev/zero bs=480M count=1 | sleep 60")
	lostAs(t, err, driver.HostOOM)
}
