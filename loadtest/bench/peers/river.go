package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type jobArgs struct{ Input string }

func (jobArgs) Kind() string { return "job" }

// startRiver runs River on PostgreSQL, which syncs every commit. It fetches as often as it can be made
// to, and a job counts as finished in its handler, before River has recorded that.
func startRiver(ctx context.Context, dir string) (publish func() error, _ error) {
	pool, err := startPostgres(ctx, dir)
	if err != nil {
		return nil, err
	}
	driver, silent := riverpgxv5.New(pool), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: silent})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		return nil, err
	}
	handlers := river.NewWorkers()
	river.AddWorker(handlers, river.WorkFunc(func(context.Context, *river.Job[jobArgs]) error {
		say('s')
		say('f')
		return nil
	}))
	c, err := river.NewClient(driver, &river.Config{
		Workers: handlers, Logger: silent, FetchCooldown: river.FetchCooldownMin,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}},
	})
	if err != nil {
		return nil, err
	}
	return func() error {
		_, err := c.Insert(ctx, jobArgs{payload}, nil)
		return err
	}, c.Start(ctx)
}

// nobody is the user that PostgreSQL gets in place of root, which it refuses.
const nobody = 65534

func startPostgres(ctx context.Context, dir string) (*pgxpool.Pool, error) {
	initdb := server("initdb", "--pgdata", dir, "--username", "river", "--auth", "trust")
	postgres := server("postgres", "-D", dir, "-k", dir, "-c", "listen_addresses=", "-c", "fsync=on", "-c", "synchronous_commit=on")
	if os.Geteuid() == 0 {
		for _, cmd := range []*exec.Cmd{initdb, postgres} {
			cmd.Dir, cmd.SysProcAttr.Credential = dir, &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	if said, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, said)
	}
	if err := postgres.Start(); err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, fmt.Sprintf("host=%s user=river dbname=postgres pool_max_conns=%d", dir, workers+8))
	if err != nil {
		return nil, err
	}
	return pool, awaitServer(func() error { return pool.Ping(ctx) })
}
