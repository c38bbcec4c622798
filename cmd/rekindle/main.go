// Command rekindle runs long tasks in microVMs, and resumes them when they die.
package main

//go:generate go test -run TestReferenceIsCurrent . -update

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/cli"
	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/mcp"
)

// version is set by the build.
var version = "devel"

func main() {
	err := newRoot().ExecuteContext(context.Background())
	if _, silent := errors.AsType[cli.ExitError](err); err != nil && !silent {
		fmt.Fprintln(os.Stderr, "rekindle:", err)
	}
	os.Exit(cli.ExitCode(err))
}

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "rekindle",
		Short: "Run long tasks in microVMs, and resume them when they die",
		Long: `Run long tasks in microVMs, and resume them when they die.

Client commands call the server at $REKINDLE_URL, with the token in $REKINDLE_TOKEN.
They fail at once if it cannot be reached. Once they have reached it, they wait out
an outage: 10 minutes while they follow a task, and otherwise 30 seconds.

Messages go to stderr, and --json prints JSON Lines in the HTTP API's forms. A pipe
or TERM=dumb gets plain lines, and NO_COLOR=1 turns off colour. An error exits with 1,
unless the command's help says otherwise. Given several ids, status, cancel, retry
and rm continue past one that is unknown or in the wrong state.`,
		Example: `  rekindle dev &
  rekindle run python:3.13-slim python -c 'print("hello")'`,
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(cli.FlagError)
	root.SetVersionTemplate(versionLine())
	addGroup(root, "Run Rekindle:", hostCommands())
	addGroup(root, "Work with tasks:", append(cli.Commands(), cli.ScheduleCommand(), cli.WebhookCommand(), cli.SecretCommand()))
	addGroup(root, "Work with sandboxes:", []*cobra.Command{cli.SandboxCommand(), cli.ImageCommand(), mcp.Command(version)})
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { _, _ = fmt.Fprint(cmd.OutOrStdout(), versionLine()) },
	})
	cli.AddHelp(root)
	return root
}

func versionLine() string {
	return fmt.Sprintf("rekindle %s %s %s/%s\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func addGroup(root *cobra.Command, title string, commands []*cobra.Command) {
	if len(commands) == 0 {
		return
	}
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
