package client

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// The files that list the images of an OCI layout, and of what `docker save` writes.
const (
	layoutIndex   = "index.json"
	savedManifest = "manifest.json"
)

// writeImage writes the layout or archive at name as an image blob.
func writeImage(w io.Writer, name, tag string) error {
	exists := func(inner string) bool {
		_, err := os.Stat(filepath.Join(name, inner))
		return err == nil
	}
	write := func(w io.Writer) error { return copyFile(w, name) }
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		// A mistyped path must not upload a whole home folder.
		if !exists(layoutIndex) && !exists(savedManifest) {
			return fmt.Errorf("%s is not an OCI layout: it has no %s", name, layoutIndex)
		}
		write = func(w io.Writer) error { return writeTree(tar.NewWriter(w), name, archiveTime) }
	}
	if tag == "" {
		return write(w)
	}
	return repack(w, tag, write)
}

// repack copies the image archive that write produces, without its times and
// owners. A blob cannot be given a tag, so only the images that bear tag, if
// there is one, stay listed.
func repack(w io.Writer, tag string, write func(io.Writer) error) error {
	r, pw := io.Pipe()
	defer discard(r)
	go func() { pw.CloseWithError(write(pw)) }()
	plain, err := gunzip(r)
	if err != nil {
		return err
	}
	tr, tw := tar.NewReader(plain), tar.NewWriter(w)
	for {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := repackEntry(tw, header, tr, tag); err != nil {
			return err
		}
	}
	// The writer's own failure may come after a whole archive.
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return err
	}
	return tw.Close()
}

// gunzip passes on what is not compressed as it is.
func gunzip(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	magic, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func repackEntry(tw *tar.Writer, h *tar.Header, body io.Reader, tag string) error {
	h = &tar.Header{Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: h.Size, Mode: h.Mode, ModTime: archiveTime}
	if name := path.Clean(h.Name); tag != "" && (name == layoutIndex || name == savedManifest) {
		narrowed, err := narrow(name, body, tag)
		if err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
		h.Size, body = int64(len(narrowed)), bytes.NewReader(narrowed)
	}
	if err := tw.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(tw, body)
	return err
}

// narrow returns a list of images with only those that bear tag.
func narrow(name string, list io.Reader, tag string) ([]byte, error) {
	var index struct {
		SchemaVersion int               `json:"schemaVersion"`
		Manifests     []json.RawMessage `json:"manifests"`
	}
	var document any = &index
	if name == savedManifest {
		document = &index.Manifests // that one is a bare list
	}
	if err := json.NewDecoder(list).Decode(document); err != nil {
		return nil, err
	}
	index.Manifests = slices.DeleteFunc(index.Manifests, func(image json.RawMessage) bool { return !bearsTag(image, tag) })
	if len(index.Manifests) == 0 {
		return nil, fmt.Errorf("it has no image tagged %q", tag)
	}
	return json.Marshal(document)
}

// bearsTag takes "1.0" and "app:1.0" for an image stored as "docker.io/library/app:1.0".
func bearsTag(entry json.RawMessage, tag string) bool {
	var image struct {
		RepoTags    []string
		Annotations map[string]string
	}
	if json.Unmarshal(entry, &image) != nil {
		return false
	}
	names := append(image.RepoTags, image.Annotations["org.opencontainers.image.ref.name"], image.Annotations["io.containerd.image.name"])
	return slices.ContainsFunc(names, func(stored string) bool {
		stored = "/" + stored
		return strings.HasSuffix(stored, ":"+tag) || strings.HasSuffix(stored, "/"+tag) || strings.HasSuffix(stored, "/"+tag+":latest")
	})
}
