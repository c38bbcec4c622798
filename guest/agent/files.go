package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/unpack"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// change runs a call that changes files at a path, with a writer for a user. Empty is the guest's own.
func (a *agent) change(path []byte, user string, apply func(unpack.Writer) error) error {
	// If that lies on a file system whose server has hung, the call waits here, where it holds up no scan.
	_, _ = os.Lstat(string(path))
	defer a.addWriter()()
	a.writing.RLock()
	defer a.writing.RUnlock()
	if user == "" {
		return apply(a.writer())
	}
	account, err := lookupUser(user)
	if err != nil {
		return err
	}
	return apply(unpack.Writer{UID: int(account.UID), GID: int(account.GID)})
}

func (a *agent) put(target proto.Target, stream *proto.Stream) error {
	return a.change(target.Path, target.User, func(w unpack.Writer) error {
		if err := stream.Send(proto.KindReady, nil); err != nil {
			return err
		}
		path, content := string(target.Path), stream.Reader()
		defer proto.Drain(content)
		switch {
		case target.Tree:
			return w.Folder(path, content)
		case target.InPlace == nil:
			return w.Replace(path, target.Mode, content)
		}
		if err := w.Overwrite(path, content); err != nil {
			return err
		}
		return setAttributes(path, *target.InPlace)
	})
}

func (a *agent) makeFolder(target proto.Target, _ *proto.Stream) error {
	return a.change(target.Path, target.User, func(w unpack.Writer) error {
		path := string(target.Path)
		if _, err := os.Lstat(path); err == nil {
			return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.EEXIST}
		}
		return w.MkdirAll(path)
	})
}

func (a *agent) move(move proto.Move, _ *proto.Stream) error {
	return a.change(move.From, move.User, func(w unpack.Writer) error {
		from, to := string(move.From), string(move.To)
		if _, err := os.Lstat(from); err != nil {
			return err
		}
		if err := w.MkdirAll(filepath.Dir(to)); err != nil {
			return err
		}
		return os.Rename(from, to)
	})
}

func get(target proto.Target, stream *proto.Stream) error {
	stream.CloseOnHangUp()
	path := string(target.Path)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a file nor a folder: %w", path, syscall.EINVAL)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // It was only read.
	if err := stream.SendJSON(proto.KindEntry, describe(path, info)); err != nil {
		return err
	}
	w := bufio.NewWriterSize(stream.Writer(proto.KindData), proto.MaxData)
	switch {
	case target.Tree:
		err = writeTar(w, path)
	case info.IsDir():
		err = sendEntries(f, stream)
	default:
		_, err = w.ReadFrom(struct{ io.Reader }{f})
	}
	return errors.Join(err, w.Flush())
}

func sendEntries(folder *os.File, stream *proto.Stream) error {
	names, err := folder.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		path := filepath.Join(folder.Name(), name)
		info, err := os.Lstat(path)
		if err != nil {
			continue // It has just gone.
		}
		if err := stream.SendJSON(proto.KindEntry, describe(path, info)); err != nil {
			return err
		}
	}
	return nil
}

func describe(path string, info fs.FileInfo) proto.Entry {
	entry := proto.Entry{Name: []byte(info.Name()), Mode: info.Mode(), Size: info.Size(), Modified: info.ModTime().UnixNano()}
	if info.Mode()&fs.ModeSymlink != 0 {
		link, _ := os.Readlink(path) // Empty if it has just gone.
		entry.Link = []byte(link)
	}
	return entry
}

func (a *agent) remove(target proto.Target, _ *proto.Stream) error {
	return a.change(target.Path, "", func(unpack.Writer) error {
		path := string(target.Path)
		if _, err := os.Lstat(path); err != nil {
			return err
		}
		switch {
		case path == "/":
			return fmt.Errorf("the root folder cannot be removed: %w", syscall.EINVAL)
		case target.Tree:
			return os.RemoveAll(path)
		}
		return os.Remove(path)
	})
}
