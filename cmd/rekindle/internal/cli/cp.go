package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

func cpCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "cp ID:PATH DEST",
		Short: "Copy a file or folder out of a task",
		Long: `Copy a file or folder out of a task: from its files as they were when it ended,
or at its last checkpoint while it runs.

A relative PATH starts at the task's workdir field, else at /workspace. If DEST
is a folder, the copy goes inside it; end PATH in /. to copy only the contents.
With DEST -, a file goes to stdout as it is, and a folder as a tar.`,
		Example: `  rekindle cp market-report-42:/workspace/report.md .
  rekindle cp market-report-42:/workspace ./results
  rekindle cp market-report-42:report.md - | less`,
		Args: takes(2, 2, "a source, ID:PATH, and a local destination or -"),
	}, copyOut)
}

func copyOut(ctx context.Context, s session, args []string) error {
	id, source, ok := strings.Cut(args[0], ":")
	if !ok || source == "" || args[1] == "" {
		return fmt.Errorf("cannot copy %q to %q: cp copies from ID:PATH to a local path; `rekindle run --file` gives a task files", args[0], args[1])
	}
	contentsOnly := path.Base(source) == "." || path.Base(source) == ".."
	if !path.IsAbs(source) {
		status, err := s.Status(ctx, id)
		if err != nil {
			return err
		}
		source = path.Join(cmp.Or(status.Spec.Workdir, "/workspace"), source)
	}
	source, dest := path.Clean(source), args[1]

	file, err := s.OpenFile(ctx, id, source)
	if errors.Is(err, client.ErrFolder) {
		inner := "."
		if isFolder(dest) && !contentsOnly && source != "/" {
			inner = path.Base(source)
		}
		return s.copyFolder(ctx, id, source, dest, inner)
	}
	if err != nil {
		return err
	}
	defer discard(file)
	return s.copyFile(file, path.Base(source), dest)
}

func (s session) copyFile(file *client.File, name, dest string) error {
	if dest == "-" {
		_, err := io.Copy(s.stdout, file)
		return err
	}
	if !isFolder(dest) {
		if info, err := os.Lstat(dest); err == nil && !info.Mode().IsRegular() {
			return writeThrough(dest, file)
		}
		if dir, base := filepath.Split(dest); base != "" {
			dest, name = cmp.Or(dir, "."), base
		}
	}
	root, err := os.OpenRoot(dest)
	if err != nil {
		return err
	}
	defer discard(root)
	return replaceFile(root, name, file, file.Mode, file.ModTime)
}

// writeThrough writes to a device, pipe or link that the user named, such as /dev/stdout.
func writeThrough(dest string, content io.Reader) error {
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}

// copyFolder unpacks source into the folder inner of dest, and creates both.
func (s session) copyFolder(ctx context.Context, id, source, dest, inner string) error {
	if dest == "-" && isTerminal(s.stdout) {
		return fmt.Errorf("%s is a folder, and its tar would garble the terminal; redirect it or name a destination", source)
	}
	archive, err := s.OpenFolder(ctx, id, source)
	if err != nil {
		return err
	}
	defer discard(archive)
	if dest == "-" {
		_, err := io.Copy(s.stdout, archive)
		return err
	}
	if err := os.Mkdir(dest, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	outer, err := os.OpenRoot(dest)
	if err != nil {
		return err
	}
	defer discard(outer)
	if err := makeFolder(outer, inner, 0o777); err != nil {
		return err
	}
	root, err := outer.OpenRoot(inner)
	if err != nil {
		return err
	}
	defer discard(root)
	return unpack(root, archive, strings.Trim(path.Base(source), "/"), s.remark)
}
