package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// maxAttributes is what ext4 can hold for one file.
const maxAttributes = 4 << 10

// walker sends detailed entries, each folder before what it holds.
type walker struct {
	stream        *proto.Stream
	users, groups map[uint32]string
}

func walk(request proto.Walk, stream *proto.Stream) error {
	stream.CloseOnHangUp()
	w, path := walker{stream: stream}, string(request.Path)
	w.users, w.groups = account.Names(os.DirFS("/"))
	info, err := os.Lstat(path)
	if err == nil {
		err = w.send(path, info)
	}
	if err != nil || request.Depth == 0 {
		return err
	}
	return w.below(path, request.Depth)
}

func (w walker) below(folder string, depth int) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		info, err := entry.Info()
		if err == nil {
			err = w.send(path, info)
		}
		if err == nil && info.IsDir() && depth > 1 {
			err = w.below(path, depth-1)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // or it has just gone
			return err
		}
	}
	return nil
}

func (w walker) send(path string, info fs.FileInfo) error {
	name := func(names map[uint32]string, id uint32) string { return cmp.Or(names[id], strconv.Itoa(int(id))) }
	entry, stat := describe(path, info), info.Sys().(*syscall.Stat_t)
	entry.Details = &proto.Details{Path: []byte(path), Owner: name(w.users, stat.Uid), Group: name(w.groups, stat.Gid), Attributes: attributes(path)}
	if entry.Link != nil {
		resolved, _ := filepath.EvalSymlinks(path) // Empty if it dangles.
		if target, err := os.Stat(resolved); err == nil {
			entry.Details.Resolved, entry.Details.ResolvedMode = []byte(resolved), target.Mode()
		}
	}
	return w.stream.SendJSON(proto.KindEntry, entry)
}

func home(user string, stream *proto.Stream) error {
	account, err := lookupUser(user)
	if err != nil {
		return err
	}
	return stream.SendJSON(proto.KindEntry, proto.Entry{Details: &proto.Details{Path: []byte(account.Home)}})
}

// attributes returns those of the user namespace. A file system that cannot say has none.
func attributes(path string) map[string]string {
	buf := make([]byte, maxAttributes)
	size, err := syscall.Listxattr(path, buf)
	if err != nil {
		return nil
	}
	found := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") {
			continue
		}
		if size, err := syscall.Getxattr(path, name, buf); err == nil {
			found[name] = string(buf[:size])
		}
	}
	return found
}

func setAttributes(path string, set proto.Attributes) (err error) {
	for name := range attributes(path) {
		if strings.HasPrefix(name, set.Prefix) {
			err = cmp.Or(err, syscall.Removexattr(path, name))
		}
	}
	for name, value := range set.Values {
		err = cmp.Or(err, syscall.Setxattr(path, set.Prefix+name, []byte(value), 0))
	}
	if err != nil {
		return &fs.PathError{Op: "set the attributes of", Path: path, Err: err}
	}
	return nil
}
