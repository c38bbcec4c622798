package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func sandboxLsCommand() *cobra.Command {
	return listing[schemas.Sandbox]{
		plural: "sandboxes", states: "running, sleeping or lost",
		header: []string{"ID", "STATE", "RUNNER", "MEMORY", "CREATED", "IMAGE", "TAGS", "MESSAGE"},
		row: func(box schemas.Sandbox) []string {
			return []string{
				box.ID, string(box.State), cmp.Or(box.Runner, "-"), size(int64(box.Spec.Memory)), ago(box.CreatedAt),
				shorten(box.Spec.Image, 32), cmp.Or(shorten(harmless(pairs(box.Tags)), 40), "-"), shorten(harmless(box.Message), 60),
			}
		},
		fetch: func(ctx context.Context, s session, filter client.Filter) ([]schemas.Sandbox, string, error) {
			page, err := s.Sandboxes(ctx, filter)
			return page.Sandboxes, page.Next, err
		},
	}.command(&cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List sandboxes, newest first, without waking them",
		Example: `  rekindle sandbox ls --tag user=42
  rekindle sandbox ls --state lost --json`,
		Args: takes(0, 0, "no arguments; --tag and --state select sandboxes"),
	})
}
