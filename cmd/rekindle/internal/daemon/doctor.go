package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/runner/driver/choose"
)

func doctorCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run tasks",
		Long:  "Check each thing that a runner needs, boot a guest on each driver, say whether it has\nsnapshots, and say how to fix what is missing.",
		Example: `  rekindle doctor
  sudo rekindle doctor   # as a runner that is a service sees the machine`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := fromEnv(cmd.Flags()); err != nil {
				return err
			}
			checks := []choose.Check{checkDir(dir), checkRedis()}
			if checks[0].OK {
				checks = append(checks, choose.Diagnose(cmd.Context(), driverDir(dir))...)
			}
			return report(cmd.OutOrStdout(), checks)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", defaultDir(), "`folder` for data")
	return cmd
}

func checkDir(dir string) choose.Check {
	check := choose.Check{Name: "data folder", Required: true, Detail: dir, Fix: "choose a folder that you can write, with --dir"}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		var probe string
		if probe, err = os.MkdirTemp(dir, "doctor-"); err == nil {
			err = os.Remove(probe)
		}
	}
	if check.OK = err == nil; !check.OK {
		check.Detail = err.Error()
	}
	return check
}

func checkRedis() choose.Check {
	path, err := findRedis()
	if err != nil {
		return choose.Check{Name: "redis", Detail: err.Error(), Fix: "`dev` and `demo` need one: " + installRedis}
	}
	return choose.Check{Name: "redis", OK: true, Detail: path}
}

func report(out io.Writer, checks []choose.Check) error {
	var text strings.Builder
	var failed []string
	for _, check := range checks {
		mark := "ok"
		if !check.OK && check.Required {
			mark, failed = "FAIL", append(failed, check.Name)
		} else if !check.OK {
			mark = "no"
		}
		fmt.Fprintf(&text, "%s\t%s\t%s\n", mark, check.Name, check.Detail)
		if !check.OK && check.Fix != "" {
			fmt.Fprintf(&text, "\t\tfix: %s\n", check.Fix)
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	if err = errors.Join(err, table.Flush()); err == nil && len(failed) > 0 {
		return fmt.Errorf("no task can run here until this is fixed: %s", strings.Join(failed, ", "))
	}
	return err
}
