package demo

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/cli"
)

// exitInterrupted is what shells report for Ctrl-C.
const exitInterrupted = 130

// Command returns the command.
func Command() *cobra.Command {
	var cfg config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a task run out of memory, resume and finish",
		Long: `Run four research tasks over thirty local sites, each in a microVM with 128 MiB.
One hoards huge pages until the kernel kills it, then resumes with more memory.

The demo starts all that it needs on free ports, and uses no internet. It checks
every report, and exits non-zero if anything is amiss.`,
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
