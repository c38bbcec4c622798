package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
)

func (d *Daemon) checkServer(context.Context) error {
	if d.cfg.Upkeep.Retention != 0 && d.cfg.Upkeep.Retention < time.Second {
		return fmt.Errorf("--retention: %s is too short: use 1s or more", d.cfg.Upkeep.Retention)
	}
	for _, label := range d.cfg.Upkeep.Forget {
		if err := jobs.CheckLedgerLabel(label); err != nil {
			return fmt.Errorf("--forget-ledger: %w", err)
		}
	}
	return d.checkListen(d.cfg.Listen)
}

func (d *Daemon) startServer(ctx context.Context) (err error) {
	cfg := api.Config{Log: d.cfg.Log, Ready: func(context.Context) error {
		if d.runnerPending.Load() {
			return errors.New("the runner is still starting")
		}
		return nil
	}}
	if cfg.Tokens, err = d.tokens(); err != nil {
		return err
	}
	// Runners' certificates are checked as the stores' are.
	cfg.Runners = api.RunnerTransport(d.cfg.Stores.TLS)
	listener, url, err := d.listen(ctx, d.cfg.Listen, d.cfg.TLSCert != "")
	if err != nil {
		return err
	}
	d.URL = url
	d.background(func(ctx context.Context) error { return d.backend.Serve(ctx, d.cfg.Upkeep) })
	d.serve(listener, api.New(jobs.NewService(d.backend), cfg))
	return nil
}
