package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

func runnersCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "runners",
		Short: "List the live runners and their room",
		Long:  "List the live runners and their room. Those with the same SNAPSHOTS can continue each other's tasks.",
		Example: `  rekindle runners
  rekindle runners --json | jq .free_memory_bytes`,
		Args:              argCount(0, 0, "no arguments"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	addJSONFlag(cmd, &asJSON, "each runner")
	return connected(cmd, func(ctx context.Context, s session, _ []string) error {
		runners, err := s.Runners(ctx)
		if err != nil {
			return err
		}
		if len(runners) == 0 {
			s.notify("no runner is live, so tasks wait; start one with `rekindle runner`")
		}
		if !asJSON {
			return s.printTable(runnersTable(runners))
		}
		for _, runner := range runners {
			if err := s.printJSON(runner); err != nil {
				return err
			}
		}
		return nil
	})
}

func runnersTable(runners []schemas.Runner) table {
	rows := table{{"NAME", "STATE", "DRIVER", "QUEUES", "VMS", "FREE MEMORY", "SEEN", "SNAPSHOTS"}}
	for _, r := range runners {
		state := "ready"
		if r.Draining {
			state = "draining"
		}
		rows.add(r.Name, state, r.Driver, strings.Join(r.Queues, ","), fmt.Sprintf("%d/%d", r.VMs, r.MaxVMs),
			size(r.FreeMemoryBytes)+" of "+size(r.MemoryBytes), ago(r.SeenAt), cmp.Or(r.SnapshotKind, join(": ", "none", r.NoSnapshots)))
	}
	return rows
}
