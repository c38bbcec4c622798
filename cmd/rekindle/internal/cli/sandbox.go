package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

const sandboxIDs = "one or more sandbox ids; `rekindle sandbox ls` lists them"

// SandboxCommand returns `rekindle sandbox`, with the commands below it.
func SandboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Keep a microVM, and run commands and copy files in it",
		Long: `A sandbox is a microVM that lasts as long as it is used. Left idle it sleeps, and
the next command wakes it with its files.`,
		Example: `  rekindle sandbox create --id chat python:3.13-slim
  rekindle sandbox exec -it chat bash
  rekindle sandbox rm chat`,
		SuggestionsMinimumDistance: 2,
		// Without a body of its own, a mistyped command would print the help and exit 0.
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			text := fmt.Sprintf("sandbox has no command %q", args[0])
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				text += fmt.Sprintf("; did you mean %q?", near[0])
			}
			return usageError(cmd, text)
		},
	}
	cmd.AddCommand(
		sandboxCreateCommand(), sandboxExecCommand(), sandboxCpCommand(), sandboxLsCommand(), sandboxTagCommand(), sandboxForwardCommand(),
		sandboxPsCommand(), sandboxAttachCommand(), sandboxKillCommand(), sandboxWakeCommand(), sandboxRmCommand(),
	)
	return cmd
}

// printSandbox names a sandbox that a command acted on.
func (c *console) printSandbox(sandbox schemas.Sandbox, asJSON bool) error {
	if asJSON {
		return c.printJSON(sandbox)
	}
	return c.printLine(sandbox.ID)
}

func sandboxTagCommand() *cobra.Command {
	var (
		unset  []string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "tag ID [KEY=VALUE...]",
		Short: "Set or delete a sandbox's tags, and print them all",
		Example: `  rekindle sandbox tag chat user=42 plan=free
  rekindle sandbox tag chat --delete plan`,
		Args: takes(1, unlimited, "a sandbox's id, and then any tags to set, as KEY=VALUE"),
	}
	cmd.Flags().StringArrayVarP(&unset, "delete", "d", nil, "delete the tag `KEY` (repeatable)")
	addJSONFlag(cmd, &asJSON, "the sandbox's status")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		set, err := tagsToSet(args[1:], unset)
		if err != nil {
			return err
		}
		sandbox, err := s.Sandbox(args[0]).Tag(ctx, set, unset...)
		if err != nil {
			return err
		}
		if asJSON {
			return s.printJSON(sandbox)
		}
		return s.printLine(pairs(sandbox.Tags))
	})
}

func tagsToSet(args, unset []string) (set map[string]string, _ error) {
	for _, arg := range args {
		if err := setTag(&set)(arg); err != nil {
			return nil, fmt.Errorf("%q: %w", arg, err)
		}
	}
	for _, key := range unset {
		if _, both := set[key]; both {
			return nil, fmt.Errorf("tag %q is both set and deleted", key)
		}
		if strings.Contains(key, "=") {
			return nil, errors.New("--delete takes a tag's KEY, without its value")
		}
	}
	return set, nil
}

func sandboxWakeCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "wake ID...",
		Short: "Wake sandboxes, or bring lost ones back from their last saved files",
		Args:  takes(1, unlimited, sandboxIDs),
	}
	addJSONFlag(cmd, &asJSON, "each sandbox's status")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			sandbox, err := s.Sandbox(id).Wake(ctx)
			if err != nil {
				return err
			}
			return s.printSandbox(sandbox, asJSON)
		})
	})
}

func sandboxRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm ID...",
		Short:   "Remove sandboxes, running or not, with their files",
		Example: "  rekindle sandbox rm $(rekindle sandbox ls --all --quiet --tag user=42)",
		Args:    takes(1, unlimited, sandboxIDs),
	}
	cmd.Flags().BoolP("force", "f", false, "has no effect: a running sandbox is removed anyway")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			if err := s.Sandbox(id).Remove(ctx); err != nil {
				return err
			}
			return s.printLine(id)
		})
	})
}
