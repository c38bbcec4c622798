package session

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
)

// download turns what a guest sends for a path into an answer, as it comes. It
// gives no Content-Length, since a file may change while it is read.
type download struct {
	w                   http.ResponseWriter
	route, path, format string
	// mask applies to names, and through content to a file's bytes.
	mask    secrets.Mask
	content io.WriteCloser

	begun, listing bool
	entries        int
}

func (d *download) Begin(entry proto.Entry) error {
	if d.format == "list" && !entry.Mode.IsDir() {
		return refusef(http.StatusConflict, "%q is not a folder", d.path)
	}
	d.begun, d.listing = true, entry.Mode.IsDir() && d.format != "tar"
	header, name := d.w.Header(), path.Base(d.path)
	switch {
	case d.listing:
		header.Set("Content-Type", "application/json")
		quoted, _ := json.Marshal(d.path) // a string always encodes
		_, err := fmt.Fprintf(d.w, `{"path":%s,"entries":[`, quoted)
		return err
	case d.format == "tar":
		header.Set("Content-Type", "application/x-tar")
		name += ".tar"
	default:
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Last-Modified", time.Unix(0, entry.Modified).UTC().Format(http.TimeFormat))
		header.Set("Rekindle-File-Mode", fmt.Sprintf("%04o", entry.Mode.Perm()))
	}
	api.Attach(d.w, name)
	return nil
}

func (d *download) Write(p []byte) (int, error) {
	if d.listing {
		return 0, proto.Violationf("data in a listing")
	}
	return d.content.Write(p)
}

func (d *download) Entry(entry proto.Entry) error {
	if !d.listing {
		return proto.Violationf("an entry outside a listing")
	}
	if d.entries++; d.entries > 1 {
		_, _ = io.WriteString(d.w, ",") // the next write fails too
	}
	entry.Name, entry.Link = d.mask.Bytes(entry.Name), d.mask.Bytes(entry.Link)
	route := d.route + path.Join(d.path, string(entry.Name))
	return json.NewEncoder(d.w).Encode(api.DescribeFile(fileInfo{entry}, string(entry.Link), route))
}

// end completes the answer. If it has begun, only cutting it off can tell of a failure.
func (d *download) end(err error) error {
	if err != nil && d.begun {
		panic(http.ErrAbortHandler)
	}
	if d.listing {
		_, _ = io.WriteString(d.w, "]}\n") // the caller has left
	} else if d.begun {
		_ = d.content.Close() // likewise
	}
	return err
}

type fileInfo struct{ entry proto.Entry }

func (f fileInfo) Name() string       { return string(f.entry.Name) }
func (f fileInfo) Size() int64        { return f.entry.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.entry.Mode }
func (f fileInfo) ModTime() time.Time { return time.Unix(0, f.entry.Modified) }
func (f fileInfo) IsDir() bool        { return f.entry.Mode.IsDir() }
func (fileInfo) Sys() any             { return nil }
