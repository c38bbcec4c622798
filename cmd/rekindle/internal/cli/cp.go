package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func cpCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "cp ID:PATH DEST",
		Short: "Copy a file or folder out of a task",
		Long: `Copy a file or folder out of a task: from its files as they were when it ended,
or at its last checkpoint while it runs.

A relative PATH starts at the task's workdir field, else at /workspace. If DEST
is a folder, the copy goes inside it; end PATH in /. to copy only the contents.
With DEST -, a file goes to stdout as it is, and a folder as a tar.

Only what the task wrote can be copied, not the image. Links are copied as links,
owners and set-id bits are dropped, and pipes and devices are skipped.`,
		Example: `  rekindle cp market-report-42:/workspace/report.md .
  rekindle cp market-report-42:/workspace ./results
  rekindle cp market-report-42:report.md - | less`,
		Args:              argCount(2, 2, "a source, ID:PATH, and a local destination or -"),
		ValidArgsFunction: completeCopy,
	}, copyOut)
}

func copyOut(ctx context.Context, s session, args []string) error {
	id, source, ok := strings.Cut(args[0], ":")
	if !ok || source == "" || args[1] == "" {
		return fmt.Errorf("cannot copy %q to %q: cp copies from ID:PATH to a local path; `rekindle run --file` gives a task files", args[0], args[1])
	}
	return s.copyFrom(ctx, taskFiles{s.Client, id}, source, args[1])
}

// remoteFiles are those of a task or of a sandbox.
type remoteFiles interface {
	OpenFile(ctx context.Context, name string) (*client.File, error)
	OpenFolder(ctx context.Context, name string) (io.ReadCloser, error)
	CopyOut(ctx context.Context, source, dest string) error
}

type taskFiles struct {
	client *client.Client
	id     string
}

func (t taskFiles) OpenFile(ctx context.Context, name string) (*client.File, error) {
	return t.client.OpenFile(ctx, t.id, name)
}

func (t taskFiles) OpenFolder(ctx context.Context, name string) (io.ReadCloser, error) {
	return t.client.OpenFolder(ctx, t.id, name)
}

func (t taskFiles) CopyOut(ctx context.Context, source, dest string) error {
	return t.client.CopyOut(ctx, t.id, source, dest)
}

func (c *console) copyFrom(ctx context.Context, files remoteFiles, source, dest string) error {
	if dest != "-" {
		return files.CopyOut(ctx, source, dest)
	}
	var content io.ReadCloser
	content, err := files.OpenFile(ctx, source)
	if errors.Is(err, client.ErrFolder) {
		if isTerminal(c.stdout) {
			return fmt.Errorf("%s is a folder, and its tar would garble the terminal; redirect it or name a destination", source)
		}
		content, err = files.OpenFolder(ctx, source)
	}
	if err != nil {
		return err
	}
	defer discard(content)
	_, err = io.Copy(c.stdout, content)
	return err
}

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
		Args: argCount(2, 2, "a source and a destination, one of which is ID:PATH"),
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
