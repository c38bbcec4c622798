package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/choose"
)

func (s *Stack) checkRunner(context.Context) error {
	s.runnerPending.Store(true)
	s.cfg.RunnerListen = cmp.Or(s.cfg.RunnerListen, "127.0.0.1:0")
	if _, _, err := net.SplitHostPort(s.cfg.Advertise); err != nil && s.cfg.Advertise != "" {
		return fmt.Errorf("--advertise: %q is not HOST:PORT", s.cfg.Advertise)
	}
	return cmp.Or(s.checkListen(s.cfg.RunnerListen), s.cfg.Runner.Validate())
}

func (s *Stack) startRunner(ctx context.Context) error {
	driver, why, err := choose.Open(ctx, choose.Config{
		Name: s.cfg.Driver, MayEmulate: s.cfg.mayEmulate, Dir: DriverDir(s.cfg.Dir), Templates: s.cfg.Templates, Log: s.cfg.Log,
	})
	if err != nil {
		return err
	}
	s.onClose(driver.Close)
	s.cfg.Log.Info(why)
	s.Driver = driver.Name()

	if s.cfg.Runner.Dir, err = s.subdir("runner"); err != nil {
		return err
	}
	tokens, err := s.tokens()
	if err != nil {
		return err
	}
	// Beside its own server, a runner is reached over loopback, which a certificate would not name.
	listener, url, err := s.listen(ctx, s.cfg.RunnerListen, s.cfg.TLSCert != "" && s.URL == "")
	if err != nil {
		return err
	}
	s.cfg.Runner.Advertise = advertised(url, s.cfg.Advertise)
	r, err := runner.New(ctx, s.backend, driver, s.cfg.Runner)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	s.serve(listener, r.Handler(tokens))
	s.background(r.Run)
	s.runnerPending.Store(false)
	return nil
}

// advertised is the URL that servers are given for a listener's: with the address
// that the operator chose, or with the host's name in place of a wildcard.
func advertised(url, chosen string) string {
	scheme, address, _ := strings.Cut(url, "://")
	host, port, _ := net.SplitHostPort(address) // it is a listener's
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort(name, port)
	}
	return scheme + "://" + cmp.Or(chosen, address)
}
