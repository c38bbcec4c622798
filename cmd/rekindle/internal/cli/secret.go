package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// SecretCommand returns `rekindle secret`, with the commands below it.
func SecretCommand() *cobra.Command {
	return withCommands(&cobra.Command{
		Use:   "secret",
		Short: "Keep keys that tasks and sandboxes can use and cannot read",
		Long: `A secret belongs to one owner, whose tasks and sandboxes ask for it with --secret NAME.
If it is bound to hosts, they get a placeholder, and the runner puts the value into
their HTTPS requests to those hosts. No command shows a value.`,
		Example: `  rekindle secret set OPENAI_API_KEY --host api.openai.com
  rekindle run --secret OPENAI_API_KEY --file agent.py named:agent python agent.py`,
	}, secretSetCommand(), secretLsCommand(), secretRmCommand(), secretRekeyCommand())
}

func secretSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Set a secret, or rotate it",
		Long: `Set a secret, or rotate it. The value comes from stdin or a file, less its final line
break, since other users can read a command line. A new secret needs --host or --expose.
With neither, one that exists gets the new value and keeps the rest.`,
		Example: `  rekindle secret set GITHUB_TOKEN --host github.com --host api.github.com < token.txt
  rekindle secret set SEARCH_KEY --host search.example.com:8443 --header X-Search-Key
  rekindle secret set DATABASE_URL --expose --from-file url.txt`,
		Args:              argCount(1, 1, "only a name; the value comes from stdin or --from-file"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var (
		spec   schemas.SecretSpec
		asJSON bool
	)
	flags := cmd.Flags()
	flags.StringSliceVar(&spec.Hosts, "host", nil, "a `HOST[:PORT]` that may get the value; *.DOMAIN is all below DOMAIN (repeatable)")
	flags.StringSliceVar(&spec.Headers, "header", nil, withDefault("the `NAME` of a header that may carry it (repeatable)", "the usual ones for credentials"))
	flags.BoolVar(&spec.Expose, "expose", false, "give the guest the value itself")
	file, owner := flags.String("from-file", "-", "read the value from `FILE`; - is stdin"), addOwnerFlag(cmd)
	addJSONFlag(cmd, &asJSON, "all but the value")
	return connected(cmd, func(ctx context.Context, s session, args []string) (err error) {
		if err := schemas.ValidateSecretName(args[0]); err != nil {
			return err
		}
		if spec.Value, err = s.readSecret(ctx, *file); err != nil {
			return err
		}
		secret, err := s.SetSecret(ctx, *owner, args[0], spec)
		switch {
		case err != nil:
			return err
		case asJSON:
			return s.printJSON(secret)
		}
		return s.printLine(secret.Name)
	})
}

func (c *console) readSecret(ctx context.Context, path string) (string, error) {
	source := c.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer discard(file)
		source = file
	}
	read := func() ([]byte, error) { return readText(source, schemas.MaxSecretBytes+int64(len("\r\n"))+1) }
	if isTerminal(source) {
		fd := int(source.(*os.File).Fd())
		before, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer term.Restore(fd, before) //nolint:errcheck // Ctrl-C must not leave typing hidden, and there is nothing else to try.
		c.notify("type or paste the value, and press Enter; it is not shown")
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	text, err := unlessDone(ctx, read)
	return strings.TrimSuffix(strings.TrimSuffix(string(text), "\n"), "\r"), err
}

func secretLsCommand() *cobra.Command {
	return listing[schemas.Secret]{
		plural: "secrets", header: []string{"NAME", "OWNER", "SET", "HOSTS"},
		row: func(secret schemas.Secret) []string {
			return []string{secret.Name, secret.Owner, ago(secret.UpdatedAt), cmp.Or(strings.Join(secret.Hosts, ","), "(exposed to the guest)")}
		},
		fetch: func(ctx context.Context, s session, filter client.Filter) ([]schemas.Secret, string, error) {
			page, err := s.Secrets(ctx, filter)
			return page.Secrets, page.Next, err
		},
	}.command(&cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List secrets, the last to be set first", Args: argCount(0, 0, "no arguments"),
	})
}

func secretRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rm NAME...", Short: "Remove secrets; requests that carry their placeholders then fail",
		Args: argCount(1, unlimited, "one or more names; `rekindle secret ls` lists them"),
	}
	owner := addOwnerFlag(cmd)
	return connected(cmd, func(ctx context.Context, s session, names []string) error {
		return s.forEach(names, func(name string) error {
			if err := s.RemoveSecret(ctx, *owner, name); err != nil {
				return err
			}
			return s.printLine(name)
		})
	})
}

func secretRekeyCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "rekey",
		Short: "Encrypt all secrets under the server's --key-file",
		Long: `Encrypt all secrets under the server's --key-file. Once that has succeeded, no daemon
needs an --old-key-file, except to sign webhooks for receivers that still have the old
secret. It takes an administrator's token.`,
		Args: argCount(0, 0, "no arguments"),
	}, func(ctx context.Context, s session, _ []string) error {
		done, err := s.Rekey(ctx)
		if err == nil {
			err = s.printLine(fmt.Sprintf("secrets moved to key %s: %d", done.KeyID, done.Changed))
		}
		if err == nil && len(done.Unreadable) > 0 {
			return errors.New("the server cannot open " + strings.Join(done.Unreadable, ", ") + ": give it their key as --old-key-file, or set them again")
		}
		return err
	})
}
