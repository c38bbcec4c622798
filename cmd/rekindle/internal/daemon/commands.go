package daemon

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const envHelp = "\n\nEach flag --some-name can also be set as REKINDLE_SOME_NAME, with commas between repeats."

// Commands returns dev, server, runner, doctor, backup and restore.
func Commands() []*cobra.Command {
	return []*cobra.Command{devCommand(), serverCommand(), runnerCommand(), doctorCommand(), backupCommand(), restoreCommand()}
}

func devCommand() *cobra.Command {
	var s settings
	cmd := s.command(StartDev, &cobra.Command{
		Use:   "dev",
		Short: "Run everything on this machine",
		Long:  "Run a server and a runner, with a built-in NATS and Redis that keep their data in --dir.",
		Example: `  rekindle dev
  rekindle dev --allow-net 127.0.0.1/32:8000   # let tasks ask for this host's port 8000`,
	})
	s.serverFlags(cmd.Flags(), "localhost")
	cmd.Flags().StringVar(&s.NATSListen, "nats-listen", "127.0.0.1:4222", "`address` of the built-in NATS")
	s.runnerFlags(cmd.Flags())
	s.storeFlags(cmd.Flags(), "", "")
	s.logging.flags(cmd.Flags())
	return cmd
}

func serverCommand() *cobra.Command {
	var s settings
	cmd := s.command(startOnlyServer, &cobra.Command{
		Use:     "server",
		Short:   "Admit tasks and serve HTTP",
		Long:    "Admit tasks and serve HTTP. A server keeps no state: run any number.",
		Example: "  rekindle server --nats-url nats://queue:4222 --redis-url redis://ledger:6379 --listen :8420 --token-file tokens",
	})
	s.serverFlags(cmd.Flags(), "")
	cmd.Flags().StringSliceVar(&s.Runner.AllowNet, "allow-net", nil, "private range that webhooks may reach, as `CIDR[:PORT]`; repeatable")
	s.storeFlags(cmd.Flags(), localNATS, localRedis)
	s.logging.flags(cmd.Flags())
	return cmd
}

func runnerCommand() *cobra.Command {
	var s settings
	cmd := s.command(startOnlyRunner, &cobra.Command{
		Use:     "runner",
		Short:   "Claim tasks and boot their VMs",
		Long:    "Claim tasks and boot a VM for each. Run one on each host. SIGTERM drains it: its tasks move to other runners, and its sandboxes sleep.",
		Example: "  rekindle runner --nats-url nats://queue:4222 --redis-url redis://ledger:6379 --queue urgent --queue default",
	})
	s.runnerFlags(cmd.Flags())
	cmd.Flags().StringVar(&s.RunnerListen, "listen", "127.0.0.1:0", "`address` on which to serve its sandboxes to servers")
	cmd.Flags().StringVar(&s.Advertise, "advertise", "", "`address` at which servers reach --listen (default: that, or the host's name)")
	s.httpFlags(cmd.Flags())
	s.storeFlags(cmd.Flags(), localNATS, localRedis)
	s.logging.flags(cmd.Flags())
	return cmd
}

type starter func(context.Context, Config) (*Daemon, error)

func (s *settings) command(start starter, cmd *cobra.Command) *cobra.Command {
	cmd.Long += envHelp
	cmd.Args, cmd.Flags().SortFlags = cobra.NoArgs, false
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := s.load(cmd)
		if err != nil {
			return err
		}
		slog.SetDefault(cfg.Log)
		traces, flush := startTraces(cmd.Context(), "rekindle-"+cmd.Name(), cfg.Log)
		defer flush()
		cfg.Stores.Traces = traces
		return run(cmd.Context(), start, cfg, cmd.OutOrStdout())
	}
	return cmd
}

// load completes the flags from the environment, and opens the log.
func (s *settings) load(cmd *cobra.Command) (Config, error) {
	if err := fromEnv(cmd.Flags()); err != nil {
		return Config{}, err
	}
	cfg, err := s.config()
	if err == nil {
		cfg.Log, err = s.logging.open(cmd.ErrOrStderr())
	}
	return cfg, err
}

// run runs a daemon until a signal comes or a part of it fails.
func run(ctx context.Context, start starter, cfg Config, out io.Writer) error {
	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	d, err := start(ctx, cfg)
	if err != nil {
		return err
	}
	for _, line := range [][2]string{{"HTTP", d.URL}, {"NATS", d.NATSURL}} {
		if line[1] != "" {
			_, _ = fmt.Fprintf(out, "%s  %s\n", line[0], line[1]) // a closed stdout is no reason to stop
		}
	}
	select {
	case <-d.Failed():
	case <-ctx.Done():
		cfg.Log.Info("stopping; a second signal stops at once")
	}
	restoreSignals()
	return d.Close()
}
