// Package demo is the command `rekindle demo`: it runs a [trial.Job] on a daemon of its own.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/cli"
	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/daemon"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/research/trial"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// exitInterrupted is what shells report for Ctrl-C.
const exitInterrupted = 130

// Command returns the command.
func Command() *cobra.Command {
	var cfg config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch tasks outgrow their memory, lose their runner, and finish",
		Long: `Run five research tasks over thirty local sites, each in a microVM with 128 MiB.
One needs more memory, and gets it as it runs. One has its runner killed, and continues
on another from a snapshot. One is killed at its ceiling, and resumes from its checkpoint.

The demo starts all that it needs on free ports, and uses no internet. It checks
every report, and exits non-zero if anything is wrong.`,
		Example: `  rekindle demo
  rekindle demo --reports ./reports`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A closed terminal or pipe must not skip the clean-up.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // unlike Ignore, not inherited
			cfg.Out = cmd.OutOrStdout()
			err := run(ctx, cfg)
			if err != nil && ctx.Err() != nil {
				cmd.PrintErrln("rekindle:", err)
				return cli.ExitError{Code: exitInterrupted}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&cfg.Driver, "driver", "auto", "VM driver: auto, firecracker, qemu or gvisor")
	cmd.Flags().StringVar(&cfg.Reports, "reports", "", "`folder` for the reports (default: a new one under $TMPDIR)")
	return cmd
}

// logName is the daemons' log, which is kept beside the reports.
const logName = "rekindle.log"

// config says where and how run works.
type config struct {
	// Dir holds the daemon's data. If empty, a temporary folder is used and removed.
	Dir string
	// Reports receives the reports. If empty, a new temporary folder is used and kept.
	Reports string
	// Driver names the VM driver. If empty, the best that boots is used.
	Driver string
	// Out shows the progress: as live bars if it is a terminal, else as lines.
	Out io.Writer
}

// run starts a daemon, runs the job on it and checks the outcome. It returns nil
// only if every check holds. Nothing but the reports outlives it.
func run(ctx context.Context, cfg config) (err error) {
	began := time.Now()
	image, err := findImage()
	if err != nil {
		return err
	}
	if cfg.Reports, err = reportsDir(cfg.Reports); err != nil {
		return fmt.Errorf("make a folder for the reports: %w; name another with --reports", err)
	}
	logPath := filepath.Join(cfg.Reports, logName)
	logFile, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o644)
	if err != nil {
		return fmt.Errorf("write to the folder for the reports: %w; name another with --reports", err)
	}
	defer func() { err = errors.Join(err, logFile.Close()) }()

	if err := runOnOwnDaemon(ctx, cfg, image, logFile); err != nil {
		return fmt.Errorf("%w\nThe log, and any reports, are in %s", err, cfg.Reports)
	}
	_, _ = fmt.Fprintf(cfg.Out, "\nAll checks passed, in %v. The reports are in %s\n", time.Since(began).Round(time.Second), cfg.Reports)
	return nil
}

func runOnOwnDaemon(ctx context.Context, cfg config, image string, log *os.File) (err error) {
	if cfg.Dir == "" {
		if cfg.Dir, err = os.MkdirTemp("", "rekindle-demo-"); err != nil {
			return fmt.Errorf("make a scratch folder: %w; set TMPDIR", err)
		}
		defer func() { err = errors.Join(err, os.RemoveAll(cfg.Dir)) }()
	}
	job, err := trial.NewJob("oci:" + image)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.Close()) }()

	_, _ = fmt.Fprintln(cfg.Out, "Starting NATS, Redis, a server and runners...") // a closed pipe must not fail the demo
	host, err := openHost(ctx, cfg.Dir, cfg.Driver)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.driver.Close()) }()
	memory, vms := job.Room()
	dev, err := daemon.StartDev(ctx, daemon.Config{
		Dir: cfg.Dir, Listen: "127.0.0.1:0", NATSListen: "127.0.0.1:0", Driver: cfg.Driver, Log: slog.New(slog.NewTextHandler(log, nil)),
		Templates: host.templates(),
		Runner: runner.Config{
			Name: "host-a", Memory: memory, MaxVMs: vms,
			AllowNet: job.AllowNet(), LocalImages: []string{image},
		},
	})
	if err != nil {
		return fmt.Errorf("start the demo's daemon: %w", err)
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	return runJob(ctx, cfg, job, dev, &runners{host: host, image: image, allowNet: job.AllowNet(), log: log})
}

func runJob(ctx context.Context, cfg config, job *trial.Job, dev *daemon.Daemon, more *runners) error {
	api, err := client.New(dev.URL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-dev.Failed(): // the tasks would wait for ever; Close gives the cause
			cancel(errors.New("a part of the daemon failed"))
		case <-ctx.Done():
		}
	}()
	why, err := whyNoSnapshots(ctx, api)
	if err != nil {
		return err
	}
	if job.Together = true; why == "" {
		defer more.close()
		job.Crash = more.start(dev.NATSURL, cancel)
	} else {
		_, _ = fmt.Fprintf(cfg.Out, "No runner will be killed, since there are no snapshots here: %s.\n", why) // as above
	}
	job.Introduce(cfg.Out, dev.Driver)
	more.awaitTemplate(ctx)
	if err = job.Run(ctx, api, cfg.Reports, cfg.Out); err != nil && ctx.Err() != nil {
		return fmt.Errorf("the demo was stopped: %w", context.Cause(ctx))
	}
	return err
}

// whyNoSnapshots asks the daemon's runner, and returns "" if that takes snapshots.
func whyNoSnapshots(ctx context.Context, api *client.Client) (string, error) {
	for {
		runners, err := api.Runners(ctx)
		if err != nil {
			return "", fmt.Errorf("list the runners: %w", err)
		} else if len(runners) > 0 {
			return runners[0].NoSnapshots, nil
		}
		time.Sleep(20 * time.Millisecond) // for its first heartbeat
	}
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
