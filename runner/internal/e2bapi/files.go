package e2bapi

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
)

// maxAnswer bounds the paths and the metadata of one upload, whose answer lists them all.
const maxAnswer = 1 << 20

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (h *Handler) download(w http.ResponseWriter, r *http.Request) error {
	name, err := h.VM.Resolve(r.Context(), r.URL.Query().Get("username"), r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	file, err := h.VM.Open(r.Context(), name)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It never fails.
	if file.Info.IsDir() {
		return errorf(connect.CodeInvalidArgument, "%q is a folder", name)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	api.Attach(w, path.Base(name))
	if _, err := io.CopyBuffer(struct{ io.Writer }{w}, file, make([]byte, proto.MaxData)); err != nil {
		panic(http.ErrAbortHandler) // the answer has begun, so only cutting it off can tell of a failure
	}
	return nil
}

// uploader writes the files of one request.
type uploader struct {
	*Handler
	user     string
	metadata map[string]string
	written  []written
	// size is about that of the answer so far, and perFile what each file adds beside its path.
	size, perFile int
}

func (h *Handler) upload(w http.ResponseWriter, r *http.Request) (err error) {
	u := uploader{Handler: h, user: r.URL.Query().Get("username"), metadata: map[string]string{}, written: []written{}, perFile: 32}
	for name := range r.Header {
		if key, ours := strings.CutPrefix(name, "X-Metadata-"); ours {
			u.metadata[strings.ToLower(key)] = r.Header.Get(name)
			u.perFile += len(key) + len(r.Header.Get(name))
		}
	}
	body := io.Reader(r.Body)
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return unreadable(err)
		}
	}
	name := r.URL.Query().Get("path")
	if kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = u.writeParts(r.Context(), name, multipart.NewReader(body, params["boundary"]))
	} else {
		err = u.write(r.Context(), name, body)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, u.written)
	}
	return err
}

// writeParts puts a name from the URL before a part's own, since a signature covers only that.
func (u *uploader) writeParts(ctx context.Context, name string, parts *multipart.Reader) error {
	for u.size <= maxAnswer {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unreadable(err)
		} else if part.FormName() != "file" {
			continue
		}
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the folders
		if err := u.write(ctx, cmp.Or(name, params["filename"]), part); err != nil {
			return err
		}
	}
	return errorf(connect.CodeInvalidArgument, "the request has too many files, and only its first %d were written; send fewer at once", len(u.written))
}

func (u *uploader) write(ctx context.Context, name string, content io.Reader) error {
	if name == "" {
		return errorf(connect.CodeInvalidArgument, "the file has no path")
	}
	name, err := u.VM.Resolve(ctx, u.user, name)
	if err != nil {
		return err
	}
	u.size += u.perFile + len(name)
	u.written = append(u.written, written{Name: path.Base(name), Type: "file", Path: name, Metadata: u.metadata})
	return u.VM.Overwrite(ctx, u.user, name, proto.Attributes{Prefix: attributePrefix, Values: u.metadata}, content)
}

func unreadable(err error) error {
	return errorf(connect.CodeInvalidArgument, "read the body: %v", err)
}
