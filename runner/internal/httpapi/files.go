package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

func checkPath(name string) error {
	if strings.ContainsRune(name, 0) {
		return invalidf("path: a NUL byte cannot be part of a name")
	}
	return nil
}

// GetFile implements [api.SandboxHandler]. It gives no Content-Length, since a file may change while it is read.
func (h *Handler) GetFile(w http.ResponseWriter, r *http.Request, in *api.FilesInput) error {
	if err := checkPath(in.Path); err != nil {
		return err
	}
	open, mask := h.VM.Open, secrets.Mask{}
	switch {
	case in.Mask && in.Format == "tar":
		return invalidf("mask: a tar cannot be masked")
	case in.Mask:
		mask = h.Mask
	case in.Format == "tar":
		open = h.VM.OpenTar
	}
	file, err := open(r.Context(), in.Path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It never fails.

	switch {
	case in.Format == "tar":
		err = sendContent(w, file, mask, "application/x-tar", path.Base(in.Path)+".tar")
	case file.Info.IsDir():
		err = sendListing(w, file, mask, in)
	case in.Format == "list":
		return api.Problemf(http.StatusConflict, "%q is not a folder", in.Path)
	default:
		w.Header().Set("Last-Modified", file.Info.ModTime().UTC().Format(http.TimeFormat))
		w.Header().Set("Rekindle-File-Mode", fmt.Sprintf("%04o", file.Info.Mode().Perm()))
		err = sendContent(w, file, mask, "application/octet-stream", path.Base(in.Path))
	}
	if err != nil {
		panic(http.ErrAbortHandler) // the answer has begun, so only cutting it off can tell of a failure
	}
	return nil
}

func sendContent(w http.ResponseWriter, file *vm.File, mask secrets.Mask, contentType, name string) error {
	w.Header().Set("Content-Type", contentType)
	api.Attach(w, name)
	masked := mask.Writer(w)
	if _, err := io.CopyBuffer(masked, file, make([]byte, proto.MaxData)); err != nil {
		return err
	}
	return masked.Close()
}

// sendListing writes each entry as it comes, since a guest can send any number.
func sendListing(w http.ResponseWriter, folder *vm.File, mask secrets.Mask, in *api.FilesInput) error {
	w.Header().Set("Content-Type", "application/json")
	quoted, _ := json.Marshal(in.Path)                      // a string always encodes
	_, _ = fmt.Fprintf(w, `{"path":%s,"entries":[`, quoted) // the next write fails too
	separator := ""
	for info, err := range folder.Entries() {
		if err != nil {
			return err
		}
		info = info.Masked(mask)
		route := "/v1/sandboxes/" + in.ID + "/files" + path.Join(in.Path, info.Name())
		_, _ = io.WriteString(w, separator) // likewise
		if err := json.NewEncoder(w).Encode(api.DescribeFile(info, info.Target(), route)); err != nil {
			return err
		}
		separator = ","
	}
	_, err := io.WriteString(w, "]}\n")
	return err
}

// PutFile implements [api.SandboxHandler].
func (h *Handler) PutFile(w http.ResponseWriter, r *http.Request, in *api.WriteInput) error {
	mode, err := parseMode(in.Mode)
	switch err = cmp.Or(checkPath(in.Path), err); {
	case err != nil:
	case in.Unpack:
		err = h.VM.PutFolder(r.Context(), in.Path, r.Body)
	default:
		err = h.VM.PutFile(r.Context(), in.Path, mode, r.Body)
	}
	return noContent(w, err)
}

func parseMode(text string) (*fs.FileMode, error) {
	if text == "" {
		return nil, nil
	}
	bits, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return nil, invalidf("mode: %q is not octal permissions such as 644", text)
	}
	return new(fs.FileMode(bits)), nil
}

// EditFile implements [api.SandboxHandler].
func (h *Handler) EditFile(w http.ResponseWriter, r *http.Request, in *api.EditInput) error {
	edit, err := api.ParseBody(w, r, schemas.MaxTaskBytes, parseEdit)
	if err = cmp.Or(checkPath(in.Path), err); err != nil {
		return err
	}
	count, err := h.VM.Edit(r.Context(), in.Path, edit)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, schemas.EditResult{Replacements: count})
}

func parseEdit(body []byte) (edit schemas.Edit, _ error) {
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&edit); err != nil {
		return edit, fmt.Errorf(`the body is JSON such as {"old_text": "a", "new_text": "b"}: %w`, err)
	}
	if edit.Old == "" {
		return edit, errors.New("old_text is empty; to replace all of a file, write it")
	}
	return edit, nil
}

// RemoveFile implements [api.SandboxHandler].
func (h *Handler) RemoveFile(w http.ResponseWriter, r *http.Request, in *api.DeleteInput) error {
	if err := checkPath(in.Path); err != nil {
		return err
	}
	return noContent(w, h.VM.Remove(r.Context(), in.Path, in.Recursive))
}
