package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/internal/unpack"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

func (a *agent) setUp(config proto.Config, restore io.Reader) error {
	if err := a.platform.SetTime(config.Time); err != nil {
		return err
	}
	if !a.mounted {
		if err := a.platform.Mount(config.Setup); err != nil {
			return err
		}
	}
	if a.files == nil {
		if err := a.makeRoot(config.Setup, restore); err != nil {
			return err
		}
	}
	if err := a.platform.Refresh(config.Refresh); err != nil {
		return err
	}
	a.requests.Configure(config)
	return writeInputAndState(config)
}

// makeRoot does what depends on the image.
func (a *agent) makeRoot(setup proto.Setup, restore io.Reader) (err error) {
	if a.files, err = a.platform.Enter(setup, restore); err != nil {
		return err
	}
	if a.user, err = lookupUser(setup.User); err != nil {
		return err
	}
	if err := a.makeFolders(setup.Workdir); err != nil {
		return proto.Permanentf("make the working folder: %v", err)
	}
	for _, volume := range setup.Volumes {
		warn("make a volume's folder", a.writer().MkdirAll(volume))
	}
	if err := os.WriteFile(layout.Input, []byte("null"), 0o644); err != nil {
		return err
	}
	return a.listen()
}

func lookupUser(spec string) (account.Account, error) {
	user, err := account.Lookup(os.DirFS("/"), spec)
	if err != nil {
		return user, proto.Permanentf("%v", err)
	}
	return user, nil
}

func (a *agent) writer() unpack.Writer {
	return unpack.Writer{UID: int(a.user.UID), GID: int(a.user.GID)}
}

// makeFolders touches nothing that is already right, or the first checkpoint of
// a resumed task would always count as a change.
func (a *agent) makeFolders(workdir string) error {
	w := a.writer()
	for _, dir := range []string{proto.Workspace, workdir} {
		if err := w.MkdirAll(dir); err != nil {
			return err
		}
	}
	info, err := os.Stat(proto.Workspace)
	if err != nil || a.user.Can(info, 7) {
		return err
	}
	return errors.Join(os.Chown(proto.Workspace, w.UID, w.GID), os.Chmod(proto.Workspace, info.Mode()|0o700))
}

func writeInputAndState(config proto.Config) error {
	if len(config.Input) > 0 {
		if err := os.WriteFile(layout.Input, config.Input, 0o644); err != nil {
			return err
		}
	}
	if config.State == nil {
		return nil
	}
	return writeState(config.State)
}

// writeState replaces the state file, so that no reader sees half of it.
func writeState(state []byte) error {
	const draft = layout.Dir + "/.state"
	if err := os.WriteFile(draft, state, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, layout.State)
}

func (a *agent) persisted(path string) bool { return a.files.Persisted(path) }

func (a *agent) writeFile(file proto.File, content io.Reader) (err error) {
	w := a.writer()
	if file.SkipPersisted {
		w.Skip = a.persisted
	}
	if file.Bundle != nil {
		if content, err = assembleBundle(*file.Bundle, content); err != nil {
			return blameFile(file.Path, err)
		}
	}
	write := w.File
	if file.Blob {
		write = w.Blob
	}
	return blameFile(file.Path, write(file.Path, content))
}

// blameFile says whether a failure to write one of its files is the task's own.
func blameFile(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC):
		return proto.Permanentf("write file %q: the task's files do not fit the disk: raise `disk`", path)
	case errors.Is(err, syscall.EIO), errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("write file %q: %w", path, err)
	}
	return proto.Permanentf("write file %q: %v", path, err)
}
