package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// completionTimeout is how long a Tab may hold up the shell.
const completionTimeout = 2 * time.Second

// flagValues are what the flags of these names usually take.
var flagValues = map[string][]string{
	"on-oom": {"task", "process"}, "on-idle": {"sleep", "delete"}, "network": {"public", "none"}, "retry-on-exit": {"true", "false"},
}

// completeFlags offers those values, and file names only for the flags that take one.
func completeFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !strings.HasSuffix(flag.Name, "file") && flag.NoOptDefVal == "" {
			setCompletion(cmd, flag.Name, cobra.FixedCompletions(flagValues[flag.Name], cobra.ShellCompDirectiveNoFileComp))
		}
	})
}

func setCompletion(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // it fails only if the flag has one already, which then stays
}

// taskIDs completes up to most arguments with the newest tasks in these states, or in any.
func taskIDs(most int, states ...schemas.State) cobra.CompletionFunc {
	if len(states) == 0 {
		states = []schemas.State{""}
	}
	return func(cmd *cobra.Command, given []string, prefix string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
		if len(given) == most {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for _, task := range newestTasks(cmd, states) {
			if strings.HasPrefix(task.ID, prefix) && !slices.Contains(given, task.ID) {
				ids = append(ids, cobra.CompletionWithDesc(task.ID, string(task.State)))
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

// newestTasks ignores errors, since completion has no way to show them.
func newestTasks(cmd *cobra.Command, states []schemas.State) (tasks []schemas.Status) {
	server := serverFlags{url: cmd.Flag("url").Value.String(), caFile: cmd.Flag("ca-file").Value.String()}
	c, err := server.connect(&console{stdout: io.Discard, stderr: io.Discard})
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	for _, state := range states {
		page, _ := c.List(ctx, client.Filter{State: state, Limit: pageSize})
		tasks = append(tasks, page.Tasks...)
	}
	return tasks
}

// completeCopy offers "ID:", and then local files.
func completeCopy(cmd *cobra.Command, given []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(given) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ids, directive := taskIDs(1)(cmd, nil, prefix)
	for i, id := range ids {
		ids[i] = strings.Replace(id, "\t", ":\t", 1)
	}
	return ids, directive | cobra.ShellCompDirectiveNoSpace
}
