package stack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
)

func (s *Stack) checkServer(context.Context) error {
	if s.cfg.Upkeep.Retention != 0 && s.cfg.Upkeep.Retention < time.Second {
		return fmt.Errorf("--retention: %s is too short: use 1s or more", s.cfg.Upkeep.Retention)
	}
	for _, label := range s.cfg.Upkeep.Forget {
		if err := jobs.CheckLedgerLabel(label); err != nil {
			return fmt.Errorf("--forget-ledger: %w", err)
		}
	}
	return s.checkListen(s.cfg.Listen)
}

func (s *Stack) startServer(ctx context.Context) (err error) {
	cfg := api.Config{Log: s.cfg.Log, Ready: func(context.Context) error {
		if s.runnerPending.Load() {
			return errors.New("the runner is still starting")
		}
		return nil
	}}
	if cfg.Tokens, err = s.tokens(); err != nil {
		return err
	}
	// Runners' certificates are checked as the stores' are.
	cfg.Runners = api.RunnerTransport(s.cfg.Stores.TLS)
	listener, url, err := s.listen(ctx, s.cfg.Listen, s.cfg.TLSCert != "")
	if err != nil {
		return err
	}
	s.URL = url
	s.background(func(ctx context.Context) error { return s.backend.Serve(ctx, s.cfg.Upkeep) })
	s.serve(listener, api.New(jobs.NewService(s.backend), cfg))
	return nil
}
