package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const unlimited = -1

// argCount checks the number of arguments, and names them in its error.
func argCount(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || (most != unlimited && len(args) > most) {
			return usageError(cmd, cmd.Name()+" takes "+what)
		}
		return nil
	}
}

func usageError(cmd *cobra.Command, text string) error {
	cmd.SilenceUsage = true
	return &failure{text: fmt.Sprintf("%s\nSee '%s --help'.", text, cmd.CommandPath()), code: failureCode(cmd)}
}

const (
	noTerminal = "a task has no stdin or terminal; `rekindle sandbox exec -it` has both"
	noMounts   = "a VM mounts no folder of the host; --file copies one in, and `rekindle cp` copies it out"
	noPorts    = "nothing can connect to a task; `rekindle sandbox forward` reaches a sandbox's port"
)

// dockerFlagHints has a hint for each flag of docker run that run lacks.
var dockerFlagHints = map[string]string{
	"i": noTerminal, "t": noTerminal, "interactive": noTerminal, "tty": noTerminal,
	"v": noMounts, "volume": noMounts, "mount": noMounts,
	"p": noPorts, "publish": noPorts,
}

// FlagError adds to a refused flag what may have been meant.
func FlagError(cmd *cobra.Command, err error) error {
	text := err.Error()
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		if hint := dockerFlagHints[name]; hint != "" && cmd.Name() == "run" {
			text += "; " + hint
		} else if near := nearestFlag(cmd, name); near != "" {
			text += "; did you mean --" + near + "?"
		}
	}
	return usageError(cmd, text)
}

func nearestFlag(cmd *cobra.Command, name string) (nearest string) {
	least := min(len(name)/3, 2) + 1
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if distance := levenshtein.ComputeDistance(name, flag.Name); distance < least {
			nearest, least = flag.Name, distance
		}
	})
	return nearest
}

// AddHelp gives root the commands help and completion. Unlike cobra's own, they
// fail on an argument that they do not know.
func AddHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				if _, rest, err := root.Find(args); err != nil || len(rest) > 0 {
					return usageError(root, fmt.Sprintf("there is no command %q", strings.Join(args, " ")))
				}
				return nil
			}
		case "completion":
			cmd.Short = "Print a script that completes commands, flags and task ids in a shell"
			cmd.Long = cmd.Short + ".\nEach shell's own help says how to load it for good."
			cmd.Example = "  source <(rekindle completion bash)\n  rekindle completion fish > ~/.config/fish/completions/rekindle.fish"
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(cmd *cobra.Command, _ []string) error {
				return usageError(cmd, "completion takes bash, zsh, fish or powershell")
			}
		}
	}
}
