// Package democmd is the command `rekindle demo`.
package democmd

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/loadtest/demo"
)

// Command returns the command.
func Command() *cobra.Command {
	var cfg demo.Config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a task run out of memory, resume and finish",
		Long: `Run four research tasks over thirty local sites, each in a microVM with 128 MiB.
One hoards huge pages until the kernel kills it, then resumes with more memory.

The demo starts all that it needs on free ports, and uses no internet. It checks
every report, and exits non-zero if anything is amiss.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A closed terminal or pipe must end in a clean-up too.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			signal.Ignore(syscall.SIGPIPE)
			cfg.Out = cmd.OutOrStdout()
			return demo.Run(ctx, cfg)
		},
	}
	cmd.Flags().StringVar(&cfg.Driver, "driver", "auto", "VM driver: auto, firecracker or qemu")
	cmd.Flags().StringVar(&cfg.Reports, "reports", "", "`folder` for the reports (default: a new one under $TMPDIR)")
	return cmd
}
