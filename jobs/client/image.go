package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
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
	if u.client.isLoopback() || missing != nil {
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
