package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// attributePrefix starts the extended attributes that are a file's metadata.
const attributePrefix = "user.e2b."

type (
	entryInfo struct {
		Name          string            `json:"name"`
		Type          string            `json:"type"`
		Path          string            `json:"path"`
		Size          int64             `json:"size,string"`
		Mode          uint32            `json:"mode"`
		Permissions   string            `json:"permissions"`
		Owner         string            `json:"owner"`
		Group         string            `json:"group"`
		ModifiedTime  time.Time         `json:"modifiedTime"`
		SymlinkTarget string            `json:"symlinkTarget,omitempty"`
		IsSymlink     bool              `json:"isSymlink,omitempty"`
		Metadata      map[string]string `json:"metadata,omitempty"`
	}
	pathRequest struct {
		Path  string
		Depth int
	}
	moveRequest   struct{ Source, Destination string }
	entryResponse struct {
		Entry entryInfo `json:"entry"`
	}
	listResponse struct {
		Entries []entryInfo `json:"entries"`
	}
)

func (h *Handler) addFolderRoutes(r router) {
	const service = "/filesystem.Filesystem/"
	unary(r, service+"Stat", h.stat)
	unary(r, service+"ListDir", h.listDir)
	unary(r, service+"MakeDir", h.makeDir)
	unary(r, service+"Move", h.move)
	unary(r, service+"Remove", h.remove)
	serverStream(r, service+"WatchDir", h.watchDir)
	unary(r, service+"CreateWatcher", h.createWatcher)
	unary(r, service+"GetWatcherEvents", h.watcherEvents)
	unary(r, service+"RemoveWatcher", h.removeWatcher)
}

// describeEntry gives a symbolic link the type of what it leads to.
func describeEntry(e proto.Entry) entryInfo {
	info := entryInfo{
		Name: string(e.Name), Type: "FILE_TYPE_FILE", Path: string(e.Details.Path), Size: e.Size,
		Mode: uint32(e.Mode.Perm()), Permissions: e.Mode.String(), Owner: e.Details.Owner, Group: e.Details.Group,
		ModifiedTime: time.Unix(0, e.Modified).UTC(), Metadata: map[string]string{},
	}
	if info.IsSymlink = e.Mode&fs.ModeSymlink != 0; info.IsSymlink && e.Details.Resolved == nil {
		info.Type, info.SymlinkTarget = "FILE_TYPE_SYMLINK", string(e.Link)
	} else if info.SymlinkTarget = string(e.Details.Resolved); isFolder(e) {
		info.Type = "FILE_TYPE_DIRECTORY"
	}
	for name, value := range e.Details.Attributes {
		if key, ours := strings.CutPrefix(name, attributePrefix); ours {
			info.Metadata[key] = value
		}
	}
	return info
}

func isFolder(e proto.Entry) bool { return e.Mode.IsDir() || e.Details.ResolvedMode.IsDir() }

func (h *Handler) resolve(ctx context.Context, path string) (string, error) {
	return h.VM.Resolve(ctx, callOf(ctx).user, path)
}

func (h *Handler) describe(ctx context.Context, path string, depth int) ([]proto.Entry, error) {
	path, err := h.resolve(ctx, path)
	if err != nil {
		return nil, err
	}
	entries, err := h.VM.Describe(ctx, path, depth)
	if errors.Is(err, syscall.ENOTDIR) {
		err = connect.NewError(connect.CodeNotFound, errors.New(err.Error()))
	}
	return entries, err
}

func (h *Handler) stat(ctx context.Context, in *pathRequest) (*entryResponse, error) {
	entries, err := h.describe(ctx, in.Path, 0)
	if err != nil {
		return nil, err
	}
	return &entryResponse{describeEntry(entries[0])}, nil
}

func (h *Handler) listDir(ctx context.Context, in *pathRequest) (*listResponse, error) {
	entries, err := h.describe(ctx, in.Path, max(in.Depth, 1))
	if err != nil {
		return nil, err
	} else if !isFolder(entries[0]) {
		return nil, errorf(connect.CodeInvalidArgument, "%q is not a folder", in.Path)
	}
	list := &listResponse{[]entryInfo{}}
	for _, e := range entries[1:] {
		list.Entries = append(list.Entries, describeEntry(e))
	}
	return list, nil
}

func (h *Handler) makeDir(ctx context.Context, in *pathRequest) (*entryResponse, error) {
	path, err := h.resolve(ctx, in.Path)
	if err == nil {
		err = h.VM.MakeFolder(ctx, callOf(ctx).user, path)
	}
	if err != nil {
		return nil, err
	}
	return h.stat(ctx, &pathRequest{Path: path})
}

func (h *Handler) move(ctx context.Context, in *moveRequest) (*entryResponse, error) {
	from, err1 := h.resolve(ctx, in.Source)
	to, err2 := h.resolve(ctx, in.Destination)
	err := cmp.Or(err1, err2)
	if err == nil {
		err = h.VM.Move(ctx, callOf(ctx).user, from, to)
	}
	if err != nil {
		return nil, err
	}
	return h.stat(ctx, &pathRequest{Path: to})
}

func (h *Handler) remove(ctx context.Context, in *pathRequest) (*empty, error) {
	if in.Path == "" { // which would be all of the user's home
		return nil, errorf(connect.CodeInvalidArgument, "the path is empty")
	}
	path, err := h.resolve(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	if err := h.VM.Remove(ctx, path, true); !errors.Is(err, syscall.ENOENT) {
		return &empty{}, err
	}
	return &empty{}, nil
}
