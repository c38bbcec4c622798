package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxFieldWidth keeps a large result from flooding the screen; --json has all of it.
const maxFieldWidth = 1000

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status ID...",
		Short: "Show a task's state, progress, result and attempts",
		Example: `  rekindle status market-report-42
  rekindle status --json market-report-42 | jq .result`,
		Args:              argCount(1, unlimited, "one or more task ids; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(unlimited),
	}
	addJSONFlag(cmd, &asJSON, "each task's status")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		var gap table
		return s.forEach(ids, func(id string) error {
			status, err := s.Status(ctx, id)
			if err != nil {
				return err
			}
			if asJSON {
				return s.printJSON(status)
			}
			rows := slices.Concat(gap, details(status), attempts(status), deliveries(status))
			gap = table{{}}
			return s.printTable(rows)
		})
	})
}

func details(status schemas.Status) table {
	var rows table
	add := func(name, value string) {
		if value != "" {
			rows.add(name+":", shorten(value, maxFieldWidth))
		}
	}
	add("ID", status.ID)
	add("State", stateOf(status))
	add("Message", status.Message)
	add("Advice", status.Advice.String())
	add("Next step", nextStep(status))
	add("Exit code", exitCode(status.ExitCode))
	add("Result", string(status.Result))
	if p := status.Progress; p != nil {
		add("Progress", join(" ", fraction(p), p.Message))
	}
	if c := status.Checkpoint; c != nil {
		add("Checkpoint", fmt.Sprintf("%d, at %s", c.Seq, timestamp(c.Time)))
	}
	if s := status.Snapshot; s != nil {
		add("Snapshot", fmt.Sprintf("%d, at %s, stored %s", s.Seq, timestamp(s.Time), schemas.Size(s.Bytes)))
	}
	add("Memory", memoryRange(status.Spec.Memory, status.Spec.MaxMemory))
	if next := status.NextMemoryBytes; next > 0 && next != int64(status.Spec.Memory) {
		add("Next memory", size(next))
	}
	add("Image", status.Spec.Image)
	add("Digest", status.ImageDigest)
	add("Command", commandLine(slices.Concat(status.Spec.Entrypoint, status.Spec.Command)))
	add("Parent", status.Parent)
	add("After", strings.Join(status.Spec.Needs(), ", "))
	if status.Spec.Priority != 0 {
		add("Priority", strconv.Itoa(status.Spec.Priority))
	}
	add("Owner", status.Spec.Owner)
	add("Queue", status.Spec.Queue)
	add("Tags", pairs(status.Spec.Tags))
	add("Created", timestamp(status.CreatedAt))
	add("Ended", timestamp(status.EndedAt))
	return rows
}

func attempts(status schemas.Status) table {
	if len(status.Attempts) == 0 {
		return nil
	}
	rows := table{{}, {"ATTEMPT", "OUTCOME", "EXIT", "RUNNER", "DRIVER", "BEGAN WITH", "MEMORY", "PEAK", "TIME", "MESSAGE"}}
	for _, a := range status.Attempts {
		peak := "-"
		if a.PeakMemoryBytes > 0 {
			peak = size(a.PeakMemoryBytes)
		}
		took := cmp.Or(a.EndedAt, time.Now()).Sub(a.StartedAt).Round(100 * time.Millisecond)
		rows.add(strconv.Itoa(a.Number), cmp.Or(string(a.Outcome), "running"), cmp.Or(exitCode(a.ExitCode), "-"),
			a.Runner, a.Driver, beganWith(a), size(a.MemoryBytes), peak, took.String(), shorten(join("; ", a.Fallback, a.Message), maxFieldWidth))
	}
	return rows
}

func beganWith(a schemas.Attempt) string {
	switch {
	case a.Snapshot > 0:
		return fmt.Sprintf("snapshot %d", a.Snapshot)
	case a.ResumedFrom > 0:
		return fmt.Sprintf("checkpoint %d", a.ResumedFrom)
	}
	return "-"
}
