package session

import (
	"cmp"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
)

func pathOf(r *http.Request) (string, error) {
	name := r.PathValue("path")
	if strings.ContainsRune(name, 0) {
		return "", refusef(http.StatusUnprocessableEntity, "path: a NUL byte cannot be part of a name")
	}
	return path.Clean("/" + name), nil
}

// flag reads a query parameter that is true, false or absent.
func flag(r *http.Request, name string) (bool, error) {
	text := r.URL.Query().Get(name)
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, refusef(http.StatusUnprocessableEntity, "%s: %q is neither true nor false", name, text)
	}
	return value, nil
}

func (s *Session) getFile(w http.ResponseWriter, r *http.Request) error {
	name, err := pathOf(r)
	if err != nil {
		return err
	}
	d := &download{w: w, path: name, route: "/v1/sandboxes/" + r.PathValue("id") + "/files", format: r.URL.Query().Get("format")}
	if d.format != "" && d.format != "list" && d.format != "tar" {
		return refusef(http.StatusUnprocessableEntity, "format: %q is neither list nor tar", d.format)
	}
	masked, err := flag(r, "mask")
	switch {
	case err != nil:
		return err
	case masked && d.format == "tar":
		return refusef(http.StatusUnprocessableEntity, "mask: a tar cannot be masked")
	case masked:
		d.mask = s.cfg.Mask
	}
	d.content = d.mask.Writer(w)
	return d.end(s.box.Get(r.Context(), name, d.format == "tar", d))
}

func (s *Session) putFile(w http.ResponseWriter, r *http.Request) error {
	name, nameErr := pathOf(r)
	unpack, unpackErr := flag(r, "unpack")
	mode, modeErr := modeOf(r)
	err := cmp.Or(nameErr, unpackErr, modeErr)
	if err == nil && unpack {
		err = s.box.PutFolder(r.Context(), name, r.Body)
	} else if err == nil {
		err = s.box.PutFile(r.Context(), name, mode, r.Body)
	}
	return noContent(w, err)
}

func modeOf(r *http.Request) (*fs.FileMode, error) {
	text := r.URL.Query().Get("mode")
	if text == "" {
		return nil, nil
	}
	bits, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return nil, refusef(http.StatusUnprocessableEntity, "mode: %q is not octal permissions such as 644", text)
	}
	return new(fs.FileMode(bits)), nil
}

func (s *Session) deleteFile(w http.ResponseWriter, r *http.Request) error {
	name, nameErr := pathOf(r)
	recursive, err := flag(r, "recursive")
	if err = cmp.Or(nameErr, err); err == nil {
		err = s.box.Remove(r.Context(), name, recursive)
	}
	return noContent(w, err)
}

// noContent answers a call that has nothing to say, unless it failed.
func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
