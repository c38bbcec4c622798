package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

const sandboxIDs = "one or more sandbox ids; `rekindle sandbox ls` lists them"

// SandboxCommand returns `rekindle sandbox`, with the commands below it.
func SandboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Keep a microVM, and run commands and copy files in it",
		Long: `A sandbox is a microVM that lasts as long as it is used. Left idle it sleeps, and
the next command wakes it with its files and its processes.`,
		Example: `  rekindle sandbox create --id chat python:3.13-slim
  rekindle sandbox exec -it chat bash
  rekindle sandbox rm chat`,
	}
	return withCommands(cmd,
		sandboxCreateCommand(), sandboxExecCommand(), sandboxCpCommand(), sandboxLsCommand(), sandboxTagCommand(), sandboxSetCommand(),
		sandboxURLCommand(), sandboxForwardCommand(), sandboxPsCommand(), sandboxAttachCommand(), sandboxKillCommand(), sandboxTrafficCommand(),
		sandboxForkCommand(), sandboxCommitCommand(), sandboxSleepCommand(), sandboxWakeCommand(), sandboxRmCommand(),
	)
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
		Args: argCount(1, unlimited, "a sandbox's id, and then any tags to set, as KEY=VALUE"),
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

func sandboxSetCommand() *cobra.Command {
	var (
		change          schemas.SandboxChange
		rules           []string
		private, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "set ID flags",
		Short: "Change a sandbox's settings, without waking it",
		Example: `  rekindle sandbox set chat --idle-timeout 1h
  rekindle sandbox set chat --public-port 3000 --network none`,
		Args: argCount(1, 1, "a sandbox's id"),
	}
	cmd.Flags().Var(durationValue(&change.IdleTimeout), "idle-timeout", "the longest `TIME` with no call, foreground command or tunnel")
	cmd.Flags().IntSliceVar(&change.PublicPorts, "public-port", nil, "make this `PORT` public, and all that are not named private (repeatable)")
	cmd.Flags().BoolVar(&private, "private", false, "make all ports private")
	cmd.Flags().StringSliceVar(&rules, "network", nil, "none, or each `RULE` to allow: public, a domain or a range, with an optional :PORT")
	addJSONFlag(cmd, &asJSON, "the sandbox's status")
	cmd.MarkFlagsOneRequired("idle-timeout", "public-port", "private", "network")
	cmd.MarkFlagsMutuallyExclusive("public-port", "private")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		policy, err := network(rules)
		if err != nil {
			return err
		}
		if rules != nil {
			change.Network = &policy
		}
		if private {
			change.PublicPorts = []int{}
		}
		sandbox, err := s.Sandbox(args[0]).Change(ctx, change)
		if err != nil {
			return err
		}
		return s.printSandbox(sandbox, asJSON)
	})
}

func sandboxForkCommand() *cobra.Command {
	var (
		id     string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "fork ID",
		Short: "Copy a sandbox with its files and processes, and print the copy's id",
		Long: `Copy a sandbox with its files and processes, and print the copy's id once it can
run a command. The parent stays awake or asleep, and the copy outlives it.`,
		Example: "  rekindle sandbox fork --id chat-branch chat",
		Args:    argCount(1, 1, "the id of the sandbox to copy; --id names the copy"),
	}
	cmd.Flags().StringVar(&id, "id", "", "the copy's `ID`, which makes the command safe to repeat (default: a random one)")
	addJSONFlag(cmd, &asJSON, "the copy's status")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		fork, err := s.Sandbox(args[0]).Fork(ctx, id)
		if err != nil {
			return err
		}
		if fork.BeganWith != schemas.FromSnapshot && fork.Message != "" {
			s.notify("%s", sanitize(fork.Message))
		}
		return s.printSandbox(fork, asJSON)
	})
}

func sandboxWakeCommand() *cobra.Command {
	return sandboxStateCommand("wake", "Wake sandboxes, or bring lost ones back from their last saved files", (*client.Sandbox).Wake)
}

func sandboxSleepCommand() *cobra.Command {
	return sandboxStateCommand("sleep", "Put sandboxes to sleep now, with their files and processes", (*client.Sandbox).Sleep)
}

func sandboxStateCommand(name, short string, change func(*client.Sandbox, context.Context) (schemas.Sandbox, error)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: name + " ID...", Short: short, Args: argCount(1, unlimited, sandboxIDs)}
	addJSONFlag(cmd, &asJSON, "each sandbox's status")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			sandbox, err := change(s.Sandbox(id), ctx)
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
		Args:    argCount(1, unlimited, sandboxIDs),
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

type createOptions struct {
	vm     *vmFlags
	spec   schemas.SandboxSpec
	asJSON bool
}

func sandboxCreateCommand() *cobra.Command {
	var opts createOptions
	cmd := &cobra.Command{
		Use:   "create [flags] IMAGE [CMD...]",
		Short: "Create a sandbox, and print its id once it can run a command",
		Long: `Create a sandbox, and print its id once it can run a command.

Flags come before IMAGE. CMD runs in the background at each boot, as the process
"service". With --from-task, IMAGE and the flags default to that task's.`,
		Example: `  rekindle sandbox create --id chat -m 1GiB python:3.13-slim
  rekindle sandbox create --id db --start -e POSTGRES_PASSWORD=secret pgvector/pgvector:pg17
  rekindle sandbox create --from-task market-report-42`,
		Args: func(cmd *cobra.Command, args []string) error {
			if opts.spec.FromTask != "" {
				return nil
			}
			return argCount(1, unlimited, "an image, or --from-task ID")(cmd, args)
		},
	}
	opts.register(cmd.Flags())
	addJSONFlag(cmd, &opts.asJSON, "the sandbox's status")
	return connected(cmd, opts.run)
}

func (o *createOptions) register(set *pflag.FlagSet) {
	set.SetInterspersed(false)
	o.vm = newVMFlags()
	reword := strings.NewReplacer("task", "sandbox", "wait for", "use", "submit", "create it", "checkpoint", "save")
	o.vm.all.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "task-file" {
			flag.Usage = reword.Replace(flag.Usage)
		}
	})
	o.vm.addTo(set, "id", "env", "env-file", "file", "task-file", "secret", "workdir", "user", "memory")
	set.Var(sizeValue(&o.spec.MaxMemory), "max-memory", withDefault("memory doubles as the sandbox needs it, up to this `SIZE`", "--memory"))
	o.vm.addTo(set, "vcpus", "disk", "network", "persist", "tag", "queue", "owner")
	set.StringVar(&o.spec.FromTask, "from-task", "", "start with the image, settings and newest files of the task `ID`")
	set.BoolVar(&o.spec.Start, "start", false, "run the image's own command as the service")
	set.Var(&o.spec.CheckpointEvery, "checkpoint-every", withDefault("save changed files within this `TIME`, or off", schemas.DefaultCheckpointEvery))
	set.Var(durationValue(&o.spec.IdleTimeout), "idle-timeout", withDefault("the longest `TIME` with no call, foreground command or tunnel", schemas.DefaultIdleTimeout))
	set.StringVar((*string)(&o.spec.OnIdle), "on-idle", "", withDefault("the `ACTION` after that time: sleep or delete", schemas.IdleSleep))
	set.IntSliceVar(&o.spec.PublicPorts, "public-port", nil, "let anyone use the URL of this `PORT`, with no token (repeatable)")
}

func (o *createOptions) run(ctx context.Context, s session, args []string) error {
	if len(args) == 0 {
		args = []string{""} // the task's image
	}
	vm, err := o.vm.build(args)
	if err != nil {
		return err
	}
	if o.spec.FromTask != "" && !vm.Network.None {
		vm.Network.Allow = o.vm.network // spelled out, even public replaces the task's policy
	}
	if vm.ID == "" {
		vm.ID = schemas.NewID()
	}
	o.spec.SetVM(vm)
	sandbox, err := s.CreateSandbox(ctx, o.spec)
	if err != nil {
		if ctx.Err() != nil {
			s.notify("interrupted; if the sandbox was created, its id is %s", vm.ID)
		}
		return err
	}
	return s.printSandbox(sandbox, o.asJSON)
}

func sandboxLsCommand() *cobra.Command {
	return listing[schemas.Sandbox]{
		plural: "sandboxes", states: "running, sleeping or lost",
		header: []string{"ID", "STATE", "RUNNER", "MEMORY", "CREATED", "IMAGE", "TAGS", "MESSAGE"},
		row: func(box schemas.Sandbox) []string {
			return []string{
				box.ID, string(box.State), cmp.Or(box.Runner, "-"), memoryRange(box.Spec.Memory, box.Spec.MaxMemory), ago(box.CreatedAt),
				shorten(box.Spec.Image, 32), cmp.Or(shorten(sanitize(pairs(box.Tags)), 40), "-"), shorten(sanitize(box.Message), 60),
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
		Args: argCount(0, 0, "no arguments; --tag and --state select sandboxes"),
	})
}
