package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

func sandboxCpCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "cp SOURCE DEST",
		Short: "Copy a file or folder into or out of a sandbox",
		Long: `Copy a file or folder into or out of a sandbox. One of SOURCE and DEST is ID:PATH.

A relative PATH starts at the sandbox's workdir field, else at /workspace. If DEST
is a folder, the copy goes inside it; end SOURCE in /. to copy only the contents.
With SOURCE -, stdin becomes a file. With DEST -, a file goes to stdout as it is,
and a folder as a tar.`,
		Example: `  rekindle sandbox cp ./project chat:/workspace
  rekindle sandbox cp chat:project/out ./results
  pg_dump shop | rekindle sandbox cp - db:/tmp/shop.sql`,
		Args: takes(2, 2, "a source and a destination, one of which is ID:PATH"),
	}, copySandboxFiles)
}

func copySandboxFiles(ctx context.Context, s session, args []string) error {
	from, source := splitRemote(args[0])
	to, dest := splitRemote(args[1])
	switch {
	case (from == "") == (to == "") || args[0] == "" || args[1] == "":
		return fmt.Errorf("cannot copy %q to %q: one must be ID:PATH, and the other a local path", args[0], args[1])
	case from != "":
		return s.copyFrom(ctx, s.Sandbox(from), source, dest)
	case source != "-":
		return s.Sandbox(to).CopyIn(ctx, source, dest)
	case dest == "" || strings.HasSuffix(dest, "/"):
		return errors.New("stdin has no name of its own: name the file, as in " + args[1] + "NAME")
	}
	return s.Sandbox(to).WriteFile(ctx, dest, s.stdin)
}

// splitRemote gives an empty id for a local path. One that has a colon can start with "./".
func splitRemote(arg string) (id, path string) {
	if id, path, ok := strings.Cut(arg, ":"); ok && schemas.ValidID(id) {
		return id, path
	}
	return "", arg
}
