package client

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

func isLocalImage(ref string) bool {
	scheme, _, _ := strings.Cut(ref, ":")
	return strings.Contains(ref, ":") && slices.Contains([]string{"oci", "docker-archive", "docker-daemon"}, scheme)
}

// image returns the reference by which runners can get a VM's local image.
func (u *uploader) image(ctx context.Context, vm schemas.VMSpec) (ref string, err error) {
	if scheme, rest, _ := strings.Cut(vm.Image, ":"); scheme == "docker-daemon" {
		ref, err = u.putImage(ctx, vm, func(w io.Writer) error { return dockerSave(ctx, w, rest) })
	} else {
		ref, err = u.imageOnDisk(ctx, vm, scheme, rest)
	}
	if err != nil {
		return "", fmt.Errorf("image %s: %w", vm.Image, err)
	}
	return ref, nil
}

func (u *uploader) imageOnDisk(ctx context.Context, vm schemas.VMSpec, scheme, pathAndTag string) (string, error) {
	pathAndTag, err := filepath.Abs(pathAndTag)
	if err != nil {
		return "", err
	}
	path, tag, missing := splitTag(pathAndTag)
	// A path that is not on this machine can only mean the runners' own.
	if u.client.isLoopback() && !u.uploadsAll || missing != nil {
		if readable, err := u.runnersRead(ctx, vm.WithDefaults().Queue, path); readable || err != nil {
			return scheme + ":" + pathAndTag, err
		}
	}
	if missing != nil {
		return "", fmt.Errorf("not found: %w", missing)
	}
	return u.putImage(ctx, vm, func(w io.Writer) error { return writeImage(w, path, tag) })
}

func (u *uploader) putImage(ctx context.Context, vm schemas.VMSpec, write func(io.Writer) error) (string, error) {
	digest, err := u.put(ctx, upload{vm.Owner, "image", vm.Image}, content{write: write})
	return "blob:" + digest, err
}

// splitTag parses PATH[:TAG]. Both may hold colons, so the longest path that exists wins.
func splitTag(text string) (path, tag string, missing error) {
	_, missing = os.Stat(text)
	for end := len(text); end > 0; end = strings.LastIndexByte(text[:end], ':') {
		if _, err := os.Stat(text[:end]); err == nil {
			return text[:end], strings.TrimPrefix(text[end:], ":"), nil
		}
	}
	return text, "", missing
}

func (c *Client) isLoopback() bool {
	addr, err := netip.ParseAddr(c.base.Hostname())
	return (err == nil && addr.IsLoopback()) || strings.EqualFold(c.base.Hostname(), "localhost")
}

// runnersRead reports whether the queue has runners, and all of them may read path.
func (u *uploader) runnersRead(ctx context.Context, queue, path string) (readable bool, err error) {
	if u.runners == nil {
		if u.runners, err = u.client.Runners(ctx); err != nil {
			return false, err
		}
	}
	for _, runner := range u.runners {
		if !slices.Contains(runner.Queues, queue) {
			continue
		}
		readable = slices.ContainsFunc(runner.LocalImages, func(dir string) bool {
			return within(dir, path) && within(realPath(dir), realPath(path))
		})
		if !readable {
			break
		}
	}
	return readable, nil
}

func within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// realPath follows links, as a runner does before it reads.
func realPath(path string) string {
	resolved, _ := filepath.EvalSymlinks(path) // empty if it is not on this machine
	return cmp.Or(resolved, path)
}

func dockerSave(ctx context.Context, w io.Writer, name string) error {
	// With no tag, docker would save every tag of the repository.
	if last := name[strings.LastIndexByte(name, '/')+1:]; !strings.ContainsAny(last, ":@") && !imageID.MatchString(name) {
		name += ":latest"
	}
	return repack(w, "", func(archive io.Writer) error {
		var stderr bytes.Buffer
		save := exec.CommandContext(ctx, "docker", "save", "--", name)
		save.Stdout, save.Stderr = archive, &stderr
		err := save.Run()
		if errors.Is(err, exec.ErrNotFound) {
			return errors.New("docker is not on PATH; install it, or save the image and use docker-archive:PATH")
		} else if err != nil {
			return fmt.Errorf("docker save: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return nil
	})
}

var imageID = regexp.MustCompile(`^[0-9a-f]{12,64}$`)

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
// owners. A blob cannot be given a tag, so only the images that have tag, if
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
		filtered, err := filterByTag(name, body, tag)
		if err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
		h.Size, body = int64(len(filtered)), bytes.NewReader(filtered)
	}
	if err := tw.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(tw, body)
	return err
}

// filterByTag returns a list of images with only those that have tag.
func filterByTag(name string, list io.Reader, tag string) ([]byte, error) {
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
	index.Manifests = slices.DeleteFunc(index.Manifests, func(image json.RawMessage) bool { return !hasTag(image, tag) })
	if len(index.Manifests) == 0 {
		return nil, fmt.Errorf("it has no image tagged %q", tag)
	}
	return json.Marshal(document)
}

// hasTag takes "1.0" and "app:1.0" for an image stored as "docker.io/library/app:1.0".
func hasTag(entry json.RawMessage, tag string) bool {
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
