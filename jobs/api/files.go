package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs"
)

// FilesInput asks for a file or a folder of a task or a sandbox.
type FilesInput struct {
	ID     string `path:"id"`
	Path   string `path:"path" doc:"The absolute path, slashes included."`
	Format string `query:"format" enum:"list,tar" doc:"Left out, a file gives its bytes and a folder its listing."`
	Mask   bool   `query:"mask" doc:"Replace the values of its secrets with ***, in a file or a listing. Range is then ignored."`
}

type listing struct {
	Path    string  `json:"path"`
	Entries []Entry `json:"entries"`
}

// Entry is one name in the listing of a folder.
type Entry struct {
	Name       string    `json:"name"`
	Type       string    `json:"type" enum:"file,folder,link,other"`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"The permission bits, in octal."`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"Where a link points."`
	Href       string    `json:"href" doc:"The entry's own route. Unlike name, it is exact when the name is not UTF-8."`
}

func (s *server) addFileRoutes() {
	file := media{bytesType: {Schema: binary()}}
	route(s, huma.Operation{
		OperationID: "getState", Method: http.MethodGet, Path: "/v1/tasks/{id}/state", Summary: "Get the last checkpoint's state",
		Description: "It is 404 until there is a checkpoint.",
		Responses:   responses{"200": {Content: file}},
	}, getState)
	route(s, huma.Operation{
		OperationID: "getFile", Method: http.MethodGet, Path: "/v1/tasks/{id}/files/{path}", Summary: "Get a file or folder from the newest saved files",
		Description: "These are the final files once the task has ended, and otherwise those of its last checkpoint. They hold what the task wrote, not the " +
			"image. A file comes as an attachment, with `Range` support and its permissions in `Rekindle-File-Mode`. The names in a tar start with " +
			"the path's last element; the guest chose them and its links, so unpack it with care. Masking does not apply to a tar, and gives 503 if " +
			"the task has secrets and no runner on its queue can mask them. A new checkpoint can make a download from a running task fail; repeat " +
			"it.",
		Responses: responses{
			"200": {Content: s.fileForms()},
			"206": {Description: "The part of a file that Range asked for.", Content: file},
		},
	}, s.getFile)
}

func (s *server) fileForms() media {
	return media{bytesType: {Schema: binary()}, jsonType: {Schema: schemaOf[listing](s)}, tarType: {Schema: binary()}}
}

func getState(ctx context.Context, c caller, in *taskInput) (*huma.StreamResponse, error) {
	state, err := c.service.State(ctx, in.ID)
	return raw(func(w http.ResponseWriter, _ *http.Request) {
		Attach(w, "state")
		w.Header().Set("Content-Type", bytesType)
		_, _ = w.Write(state) // fails only if the caller has gone
	}), err
}

func (s *server) getFile(ctx context.Context, c caller, in *FilesInput) (*huma.StreamResponse, error) {
	files, err := c.service.Files(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	name := in.Path
	info, err := files.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Problemf(http.StatusNotFound, "task %q has saved no %q; only what a task wrote is saved, and not under /tmp or /run", in.ID, name)
	}
	var masked *jobs.Masked
	if err == nil && in.Mask {
		masked, err = c.service.Masked(ctx, in.ID, files)
	}
	switch {
	case err != nil:
		return nil, err
	case in.Format == "tar" && in.Mask:
		return nil, Problemf(http.StatusUnprocessableEntity, "mask: a tar cannot be masked")
	case in.Format == "tar":
		return raw(func(w http.ResponseWriter, r *http.Request) {
			Attach(w, cmp.Or(strings.Trim(info.Name(), "/"), in.ID)+".tar")
			s.serveStream(w, r, tarType, func(out *stream) error { return files.WriteTar(ctx, out, name) })
		}), nil
	case in.Format == "list" || info.IsDir():
		return s.list(ctx, files, masked, in.ID, name)
	}
	content, err := files.Open(ctx, name)
	if masked == nil {
		return raw(func(w http.ResponseWriter, r *http.Request) { s.serveFile(w, r, info, content) }), err
	}
	return raw(func(w http.ResponseWriter, r *http.Request) {
		Attach(w, info.Name())
		w.Header().Set("Rekindle-File-Mode", octal(info))
		s.serveStream(w, r, bytesType, func(out *stream) error { return masked.Copy(ctx, out, name) })
	}), err
}

// list masks the names, unless masked is nil.
func (s *server) list(ctx context.Context, files *checkpoint.View, masked *jobs.Masked, id, folder string) (*huma.StreamResponse, error) {
	found, err := files.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var names []string
	if masked != nil {
		if names, err = masked.Names(ctx, folder); err != nil {
			return nil, err
		} else if len(names) != 2*len(found) {
			return nil, fmt.Errorf("list %q: a runner masked %d names for %d entries", folder, len(names), len(found))
		}
	}
	list := listing{Path: folder, Entries: make([]Entry, len(found))}
	for i, f := range found {
		info, err := f.Info()
		if err != nil {
			return nil, err
		}
		saved, _ := info.Sys().(tree.Entry)
		name, target := f.Name(), saved.Target
		if masked != nil {
			name, target = names[2*i], names[2*i+1]
		}
		list.Entries[i] = DescribeFile(info, target, "/v1/tasks/"+id+"/files"+path.Join(folder, name))
		list.Entries[i].Name = name
	}
	return raw(func(w http.ResponseWriter, r *http.Request) {
		s.serveStream(w, r, jsonType, func(out *stream) error { return writeJSON(out, list) })
	}), nil
}

// DescribeFile makes an entry of a listing. The target is where a link points.
func DescribeFile(info fs.FileInfo, target, route string) Entry {
	e := Entry{Name: info.Name(), Type: "other", Size: info.Size(), Mode: octal(info), Href: (&url.URL{Path: route}).EscapedPath()}
	// A guest can set a time that RFC 3339 cannot write.
	if t := info.ModTime().UTC(); t.Year() >= 0 && t.Year() <= 9999 {
		e.ModifiedAt = t
	}
	switch info.Mode().Type() {
	case 0:
		e.Type = "file"
	case fs.ModeDir:
		e.Type = "folder"
	case fs.ModeSymlink:
		e.Type, e.Target = "link", target
	}
	return e
}

func octal(info fs.FileInfo) string { return fmt.Sprintf("%04o", info.Mode().Perm()) }

// Attach has a browser save an answer and never show it. Browsers decode what looks like
// an escape in filename, so the exact name is in filename*. curl reads only the former.
func Attach(w http.ResponseWriter, filename string) {
	plain := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, filename)
	exact := strings.ReplaceAll(url.QueryEscape(strings.ToValidUTF8(filename, "_")), "+", "%20")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": plain})+"; filename*=utf-8''"+exact)
}
