package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/e2b"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (d *Daemon) checkServer(context.Context) error {
	if d.cfg.Upkeep.Retention != 0 && d.cfg.Upkeep.Retention < time.Second {
		return fmt.Errorf("--retention: %s is too short: use 1s or more", d.cfg.Upkeep.Retention)
	}
	for owner, weight := range d.cfg.Upkeep.Weights {
		if !schemas.ValidName(owner) || weight < 1 || weight > 1000 {
			return fmt.Errorf("--owner-weight: %q is not an owner's name and a weight from 1 to 1000", fmt.Sprint(owner, "=", weight))
		}
	}
	for _, label := range d.cfg.Upkeep.Forget {
		if err := jobs.CheckLedgerLabel(label); err != nil {
			return fmt.Errorf("--forget-ledger: %w", err)
		}
	}
	if d.cfg.Domain != "" {
		rule, err := schemas.ParseNetRule(d.cfg.Domain)
		if err != nil || rule.Domain == "" || rule.Port != 0 || strings.HasPrefix(rule.Domain, "*") {
			return fmt.Errorf("--domain: %q is not a name such as sandboxes.example.com, with no scheme, wildcard or port", d.cfg.Domain)
		}
		d.cfg.Domain = rule.Domain
	}
	return cmp.Or(d.prepareWebhooks(), d.checkListen(d.cfg.Listen))
}

func (d *Daemon) startServer(ctx context.Context) error {
	cfg := api.Config{Log: d.cfg.Log, Domain: d.cfg.Domain, Tokens: d.tokens, Ready: func(context.Context) error {
		if d.runnerPending.Load() {
			return errors.New("the runner is still starting")
		}
		return nil
	}}
	// Runners' certificates are checked as the stores' are.
	cfg.Runners = api.RunnerTransport(d.storeTLS.Load)
	listener, url, err := d.listen(ctx, d.cfg.Listen, d.cfg.TLSCert != "")
	if err != nil {
		return err
	}
	d.URL = url
	d.background(func(ctx context.Context) error { return d.backend.Serve(ctx, d.cfg.Upkeep) })
	service := jobs.NewService(d.backend)
	d.serve(listener, e2b.New(api.New(service, cfg), service, cmp.Or(d.cfg.Upkeep.Retention, jobs.DefaultRetention)))
	return nil
}
