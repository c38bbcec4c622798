package stack

import (
	"context"

	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/drivers"
)

func (s *Stack) checkRunner(context.Context) error {
	s.runnerPending.Store(true)
	return s.cfg.Runner.Validate()
}

func (s *Stack) startRunner(ctx context.Context) error {
	driver, why, err := drivers.Open(ctx, drivers.Config{Name: s.cfg.Driver, Dir: DriverDir(s.cfg.Dir)})
	if err != nil {
		return err
	}
	s.cfg.Log.Info(why)
	s.Driver = driver.Name()

	if s.cfg.Runner.Dir, err = s.subdir("runner"); err != nil {
		return err
	}
	r, err := runner.New(ctx, s.backend, driver, s.cfg.Runner)
	if err != nil {
		return err
	}
	s.background(r.Run)
	s.runnerPending.Store(false)
	return nil
}
