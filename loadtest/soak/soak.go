package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
)

// soak spares one server and one runner, whose memory it watches. They are
// frozen and cut off like the others, but never restarted.
func soak(ctx context.Context, cfg config, f *fleet.Fleet, image string) error {
	api, err := f.Client()
	if err != nil {
		return err
	}
	job := &rounds{api: api, image: image, reports: filepath.Join(cfg.dir, "reports"), outcomes: map[string]int{}}
	if err := job.play(ctx); err != nil {
		return err
	}
	gauges, end := []*gauge{{node: f.Servers[0]}, {node: f.Runners[0]}}, time.Now().Add(cfg.duration)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return torment(running, cfg, f, end) })
	for _, g := range gauges {
		group.Go(func() error { return g.watch(running, end) })
	}
	group.Go(func() (err error) {
		for err == nil && fleet.Sleep(running, cfg.rest) && time.Now().Before(end) {
			err = job.play(running)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Printf("%d rounds; attempts by outcome: %v; %d tasks retried for their lost attempts\n", job.played, job.outcomes, job.retried)
	for _, g := range gauges {
		fmt.Println(g)
		err = errors.Join(err, g.flat())
	}
	tidying, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	return errors.Join(err, f.AwaitIdle(tidying), f.AwaitEmpty(tidying))
}

func torment(ctx context.Context, cfg config, f *fleet.Fleet, end time.Time) error {
	nemesis := f.Nemesis()
	nemesis.Spared = []*fleet.Node{f.Servers[0], f.Runners[0]}
	nemesis.OnHealed = func(i fleet.Injection) { fmt.Println(i) }
	for fault := range fleet.Faults(cfg.seed) {
		if !fleet.Sleep(ctx, cfg.gap) || time.Now().After(end) || nemesis.Inject(ctx, fault) != nil {
			break
		}
	}
	injuries, err := nemesis.Wait()
	fmt.Printf("%d faults\n", len(injuries))
	return err
}
