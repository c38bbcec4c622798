package cli

import (
	"context"

	"github.com/spf13/cobra"
)

func whoamiCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "whoami",
		Short:             "Say whose token you have",
		Example:           `  REKINDLE_TOKEN=$(cat alice.token) rekindle whoami`,
		Args:              argCount(0, 0, "no arguments"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	addJSONFlag(cmd, &asJSON, "the answer")
	return connected(cmd, func(ctx context.Context, s session, _ []string) error {
		switch identity, err := s.Whoami(ctx); {
		case err != nil:
			return err
		case asJSON:
			return s.printJSON(identity)
		case !identity.Token:
			return s.printLine("an administrator, as is everyone on a server without tokens")
		case identity.Admin:
			return s.printLine("an administrator")
		default:
			return s.printLine(identity.Owner)
		}
	})
}
