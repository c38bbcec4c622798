package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/schemas"
)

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
			return takes(1, unlimited, "an image, or --from-task ID")(cmd, args)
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
	o.vm.all.VisitAll(func(flag *pflag.Flag) { flag.Usage = reword.Replace(flag.Usage) })
	o.vm.addTo(set, "id", "env", "env-file", "file", "secret", "workdir", "user",
		"memory", "vcpus", "disk", "network", "persist", "tag", "queue", "owner")
	set.StringVar(&o.spec.FromTask, "from-task", "", "start with the image, settings and newest files of the task `ID`")
	set.BoolVar(&o.spec.Start, "start", false, "run the image's own command as the service")
	set.Var(&o.spec.CheckpointEvery, "checkpoint-every", withDefault("save changed files within this `TIME`, or off", schemas.DefaultCheckpointEvery))
	set.Var(durationValue(&o.spec.IdleTimeout), "idle-timeout", withDefault("the longest `TIME` with no call, foreground command or tunnel", schemas.DefaultIdleTimeout))
	set.StringVar((*string)(&o.spec.OnIdle), "on-idle", "", withDefault("the `ACTION` after that time: sleep or delete", schemas.IdleSleep))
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
			s.remark("interrupted; if the sandbox was created, its id is %s", vm.ID)
		}
		return err
	}
	return s.printSandbox(sandbox, o.asJSON)
}
