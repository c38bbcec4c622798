package client

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// uploader replaces what only this machine can read with blobs. It lives for
// one call, since files may change between calls.
type uploader struct {
	// uploadsAll includes the images that runners could read themselves.
	uploadsAll bool

	client  *Client
	digests map[upload]string
	runners []schemas.Runner // nil until asked for
}

// upload names a blob by its origin. Blobs are private, so each owner needs a copy.
type upload struct{ owner, kind, name string }

// content is what a blob will hold.
type content struct {
	write func(io.Writer) error
	once  bool // it cannot be read again, as with a pipe
}

func newUploader(c *Client) *uploader {
	return &uploader{client: c, digests: map[upload]string{}}
}

// checkLocally finds the mistakes that need no upload to find.
func checkLocally(task schemas.Task) error {
	if err := task.Validate(); err != nil {
		return err
	}
	return checkSources(task.Files)
}

func checkSources(files map[string]schemas.File) error {
	for name, file := range files {
		if file.From == "" {
			continue
		}
		if _, err := os.Stat(file.From); err != nil {
			return fmt.Errorf("files.%s: %w", name, err)
		}
	}
	return nil
}

// resolve returns a VM's image and files, with uploads in place of all that the runners cannot read.
func (u *uploader) resolve(ctx context.Context, vm schemas.VMSpec) (image string, files map[string]schemas.File, err error) {
	if image = vm.Image; isLocalImage(image) {
		if image, err = u.image(ctx, vm); err != nil {
			return "", nil, err
		}
	}
	files = maps.Clone(vm.Files)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if from := files[name].From; from != "" {
			digest, err := u.file(ctx, vm.Owner, from)
			if err != nil {
				return "", nil, fmt.Errorf("upload %s: %w", from, err)
			}
			files[name] = schemas.File{Blob: digest}
		}
	}
	return image, files, nil
}

func (u *uploader) file(ctx context.Context, owner, path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	source := content{write: func(w io.Writer) error { return copyFile(w, path) }, once: !info.Mode().IsRegular()}
	if info.IsDir() {
		source = content{write: func(w io.Writer) error { return writeFolder(w, path) }}
	}
	return u.put(ctx, upload{owner, "file", path}, source)
}

func (u *uploader) put(ctx context.Context, key upload, source content) (string, error) {
	if digest, ok := u.digests[key]; ok {
		return digest, nil
	}
	patience := u.client.callPatience
	if source.once {
		patience = 0
	}
	var digest string
	err := u.client.retry(ctx, patience, false, func(func()) (err error) {
		digest, err = u.client.putBlob(ctx, key.owner, source.write)
		return err
	})
	if err != nil {
		return "", err
	}
	u.digests[key] = digest
	return digest, nil
}

// putBlob streams what write produces to the server, and checks that it arrived intact.
func (c *Client) putBlob(ctx context.Context, owner string, write func(io.Writer) error) (string, error) {
	req := request{method: http.MethodPost, path: "/v1/blobs"}
	if owner != "" {
		req.query = url.Values{"owner": {owner}}
	}
	var blob struct {
		Digest string `json:"digest"`
	}
	sent := make(chan string, 1)
	err := c.stream(ctx, req, &blob, func(w io.Writer) error {
		hash := sha256.New()
		err := write(io.MultiWriter(hash, w, countingWriter(c.onUpload)))
		sent <- fmt.Sprintf("sha256:%x", hash.Sum(nil))
		return err
	})
	if err != nil {
		return "", err
	}
	if len(sent) == 0 || <-sent != blob.Digest {
		return "", fmt.Errorf("the server stored something else than was sent, with digest %q", blob.Digest)
	}
	return blob.Digest, nil
}

// stream makes one request whose body is what write produces. If write fails,
// the request is cut off, and that error is the one returned.
func (c *Client) stream(ctx context.Context, req request, out any, write func(io.Writer) error) error {
	r, w := io.Pipe()
	defer discard(r)
	// A request does not end while its body is being read, and write may be waiting for a terminal.
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	// The result is there before the request can end because of it.
	written := make(chan error, 1)
	go func() {
		err := write(w)
		written <- err
		w.CloseWithError(err)
	}()
	req.body = r
	err := c.exchange(ctx, req, out)
	if len(written) > 0 {
		if local := <-written; local != nil && !errors.Is(local, io.ErrClosedPipe) {
			return local
		}
	}
	return err
}

// countingWriter is a writer that only reports sizes.
type countingWriter func(bytes int)

func (w countingWriter) Write(p []byte) (int, error) {
	w(len(p))
	return len(p), nil
}

// archiveTime is the time of every uploaded file, so that a digest depends on
// names, modes and contents alone. It is not 1970, which zip cannot store.
var archiveTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer discard(f)
	_, err = io.Copy(w, f)
	return err
}

// writeFolder writes a folder blob: a tar whose first header tells it from a
// file that happens to be a tar.
func writeFolder(w io.Writer, dir string) error {
	tw := tar.NewWriter(w)
	mark := &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"REKINDLE.folder": "1"}}
	if err := tw.WriteHeader(mark); err != nil {
		return err
	}
	return writeTree(tw, dir, archiveTime)
}

// writeTree ends tw with what dir holds, in name order. Links stay links.
// Every entry gets modTime, or keeps its own if that is zero.
func writeTree(tw *tar.Writer, dir string, modTime time.Time) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return writeEntry(tw, filepath.ToSlash(name), path, entry, modTime)
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

func writeEntry(tw *tar.Writer, name, path string, entry fs.DirEntry, modTime time.Time) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: cmp.Or(modTime, info.ModTime().Truncate(time.Second))}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%s is a socket, pipe or device; only files, folders and links can be uploaded", path)
	}
	if err := tw.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	if err = copyFile(tw, path); errors.Is(err, tar.ErrWriteTooLong) {
		return fmt.Errorf("%s grew while it was read", path)
	}
	return err
}
