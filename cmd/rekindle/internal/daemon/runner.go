package daemon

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

func (d *Daemon) checkRunner(context.Context) error {
	d.runnerPending.Store(true)
	d.cfg.RunnerListen = cmp.Or(d.cfg.RunnerListen, "127.0.0.1:0")
	if _, _, err := net.SplitHostPort(d.cfg.Advertise); err != nil && d.cfg.Advertise != "" {
		return fmt.Errorf("--advertise: %q is not HOST:PORT", d.cfg.Advertise)
	}
	return cmp.Or(d.checkListen(d.cfg.RunnerListen), d.cfg.Runner.Validate())
}

func (d *Daemon) startRunner(ctx context.Context) error {
	driver, why, err := choose.Open(ctx, choose.Config{
		Name: d.cfg.Driver, MayEmulate: d.cfg.mayEmulate, Dir: driverDir(d.cfg.Dir), Templates: d.cfg.Templates, Log: d.cfg.Log,
	})
	if err != nil {
		return err
	}
	d.onClose(driver.Close)
	d.cfg.Log.Info(why)
	d.Driver = driver.Name()

	if d.cfg.Runner.Dir, err = d.subdir("runner"); err != nil {
		return err
	}
	// Under dev, the server reaches the runner over loopback, which the certificate would not name.
	listener, url, err := d.listen(ctx, d.cfg.RunnerListen, d.cfg.TLSCert != "" && d.URL == "")
	if err != nil {
		return err
	}
	d.cfg.Runner.Advertise = advertised(url, d.cfg.Advertise)
	r, err := runner.New(ctx, d.backend, driver, d.cfg.Runner)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	d.serve(listener, r.Handler(d.tokens))
	d.background(r.Run)
	d.runnerPending.Store(false)
	return nil
}

// advertised returns the URL at which servers reach a listener. It has the address
// that the operator chose, or else the host's name in place of a wildcard.
func advertised(url, chosen string) string {
	scheme, address, _ := strings.Cut(url, "://")
	host, port, _ := net.SplitHostPort(address) // it is a listener's
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort(name, port)
	}
	return scheme + "://" + cmp.Or(chosen, address)
}
