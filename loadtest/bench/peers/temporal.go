package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// startTemporal runs Temporal's server on SQLite, which syncs every commit. A job is a workflow of one activity.
func startTemporal(ctx context.Context, dir string) (publish func() error, _ error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(free.Addr().String()) // A listener's address has one.
	cmd := server("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", filepath.Join(dir, "temporal.db"), "--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL")
	if err := errors.Join(free.Close(), cmd.Start()); err != nil {
		return nil, err
	}
	var c client.Client
	err = awaitServer(func() (err error) {
		c, err = client.Dial(client.Options{HostPort: free.Addr().String(), Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
		return err
	})
	if err != nil {
		return nil, err
	}
	const queue = "jobs"
	w := worker.New(c, queue, worker.Options{
		MaxConcurrentActivityExecutionSize: workers, MaxConcurrentActivityTaskPollers: 8, MaxConcurrentWorkflowTaskPollers: 8,
	})
	w.RegisterWorkflow(jobWorkflow)
	w.RegisterActivity(jobActivity)
	return func() error {
		_, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: queue}, jobWorkflow, payload)
		return err
	}, awaitServer(w.Start)
}

func jobWorkflow(ctx workflow.Context, input string) error {
	ctx = workflow.WithStartToCloseTimeout(ctx, time.Minute)
	err := workflow.ExecuteActivity(ctx, jobActivity, input).Get(ctx, nil)
	if !workflow.IsReplaying(ctx) {
		say('f')
	}
	return err
}

func jobActivity(context.Context, string) error {
	say('s')
	return nil
}
