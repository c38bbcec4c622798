// Package demo runs the job that Rekindle exists for. Four tasks read thirty
// local sites in 128 MiB each. One of them hoards huge pages until the kernel
// kills it, and loses no more than the page it was reading.
//
// [Run] does all of it on a stack of its own. Tests that have a stack use [Job].
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/rekindle-vm/rekindle/deploy/stack"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
)

// logName is the stack's log, which is kept beside the reports.
const logName = "rekindle.log"

// Config says where and how [Run] works.
type Config struct {
	// Dir holds the stack's data. If empty, a temporary folder is used and removed.
	Dir string
	// Reports receives the reports. If empty, a new temporary folder is used and kept.
	Reports string
	// Driver names the VM driver. If empty, the best that boots is used.
	Driver string
	// Out shows the progress: as live bars if it is a terminal, else as lines.
	Out io.Writer
}

// Run starts a stack, runs the job on it and checks the outcome. It returns nil
// only if every check holds. Nothing but the reports outlives it.
func Run(ctx context.Context, cfg Config) (err error) {
	began := time.Now()
	image, err := findImage()
	if err != nil {
		return err
	}
	if cfg.Reports, err = reportsDir(cfg.Reports); err != nil {
		return fmt.Errorf("make a folder for the reports: %w; name another with --reports", err)
	}
	logPath := filepath.Join(cfg.Reports, logName)
	logFile, err := os.Create(logPath)
	if err != nil {
		return fmt.Errorf("write to the folder for the reports: %w; name another with --reports", err)
	}
	defer func() { err = errors.Join(err, logFile.Close()) }()

	if err := runOnOwnStack(ctx, cfg, image, slog.New(slog.NewTextHandler(logFile, nil))); err != nil {
		return fmt.Errorf("%w\nThe log, and any reports, are in %s", err, cfg.Reports)
	}
	say(cfg.Out, "\nAll checks passed, in %v. The reports are in %s", time.Since(began).Round(time.Second), cfg.Reports)
	return nil
}

func runOnOwnStack(ctx context.Context, cfg Config, image string, log *slog.Logger) (err error) {
	if cfg.Dir == "" {
		if cfg.Dir, err = os.MkdirTemp("", "rekindle-demo-"); err != nil {
			return fmt.Errorf("make a scratch folder: %w; set TMPDIR", err)
		}
		defer func() { err = errors.Join(err, os.RemoveAll(cfg.Dir)) }()
	}
	job, err := NewJob("oci:" + image)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.Close()) }()

	say(cfg.Out, "Starting NATS, Redis, a server and a runner...")
	dev, err := stack.Start(ctx, stack.Config{
		Dir: cfg.Dir, Listen: "127.0.0.1:0", NATSListen: "127.0.0.1:0", Driver: cfg.Driver, Log: log,
		Runner: runner.Config{
			Memory: schemas.Size(len(readers)) * maxMemory, MaxVMs: len(readers),
			AllowNet: job.AllowNet(), LocalImages: []string{image},
		},
	})
	if err != nil {
		return fmt.Errorf("start the demo's stack: %w", err)
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	return runJob(ctx, cfg, job, dev)
}

func runJob(ctx context.Context, cfg Config, job *Job, dev *stack.Stack) error {
	api, err := client.New(dev.URL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-dev.Failed(): // the tasks would wait for ever; Close gives the cause
			cancel(errors.New("a part of the stack failed"))
		case <-ctx.Done():
		}
	}()
	say(cfg.Out, "Each task gets its own microVM (%s) with %v, and reads %d local sites.", dev.Driver, taskMemory, siteCount)
	say(cfg.Out, "The greedy one meets pages of %v, and holds on to them.\n", hugePage)
	if err = job.Run(ctx, api, cfg.Reports, cfg.Out); err != nil && ctx.Err() != nil {
		return fmt.Errorf("the demo was stopped: %w", context.Cause(ctx))
	}
	return err
}

func findImage() (string, error) {
	data, err := driver.DataDir()
	if err != nil {
		return "", err
	}
	image := filepath.Join(data, "research")
	if _, err := os.Stat(filepath.Join(image, "index.json")); err != nil {
		return "", fmt.Errorf("find the research image: %w; run `make build` or `make install`, or set REKINDLE_DATA_DIR", err)
	}
	return image, nil
}

func reportsDir(dir string) (string, error) {
	if dir == "" {
		return os.MkdirTemp("", "rekindle-reports-")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}

// say prints a line. The verdict is Run's error, so a closed pipe changes nothing.
func say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(out, format+"\n", args...)
}
