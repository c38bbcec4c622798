package client_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	return dir
}

func blobOf(t *testing.T, server *apitest.Server, spec schemas.Task, ref string) []byte {
	blob := must(checkpoint.OpenBlob(t.Context(), server.Backend.Chunks, spec.Owner, strings.TrimPrefix(ref, "blob:")))
	defer func() { check(blob.Close()) }()
	return must(io.ReadAll(blob))
}

// contents spells out a tar on one line.
func contents(archive []byte) string {
	var entries []string
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(entries, " ")
		}
		check(err)
		if h.Typeflag == tar.TypeXGlobalHeader {
			entries = append(entries, fmt.Sprint(h.PAXRecords))
		} else {
			entries = append(entries, h.Name+"="+h.Linkname+string(must(io.ReadAll(r))))
		}
	}
}

func TestFilesBecomeBlobs(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), apitest.Start(t)
	c := must(client.New(server.URL))
	big := strings.Repeat("0123456789", 300_000)
	newTask := func() schemas.Task {
		dir := folderOf(t, map[string]string{"big": big, "src/b": "B", "src/a/\xffodd": "A"})
		check(os.Symlink("../big", filepath.Join(dir, "src/link")))
		return schemas.Task{ID: "a", Image: "alpine", Owner: "carol", Files: map[string]schemas.File{
			"big": {From: filepath.Join(dir, "big")}, "src": {From: filepath.Join(dir, "src")}, "note": {Text: "hi"},
		}}
	}

	task := newTask()
	spec := must(c.Submit(ctx, task)).Spec
	if string(blobOf(t, server, spec, spec.Files["big"].Blob)) != big || spec.Files["note"].Text != "hi" || task.Files["big"].From == "" {
		t.Errorf("submitted %+v, from %+v", spec.Files, task.Files)
	}
	if got := contents(blobOf(t, server, spec, spec.Files["src"].Blob)); got != "map[REKINDLE.folder:1] a/= a/\xffodd=A b=B link=../big" {
		t.Errorf("the folder blob holds %q", got)
	}

	again := newTask()
	src := again.Files["src"].From
	check(os.Chtimes(filepath.Join(src, "b"), time.Time{}, time.Unix(1e9, 0)))
	must(c.Submit(ctx, again))
	check(os.Chmod(filepath.Join(src, "b"), 0o600))
	wantKind(t, errOf(c.Submit(ctx, again)), client.ErrConflict)

	check(syscall.Mkfifo(filepath.Join(src, "pipe"), 0o600))
	for want, bad := range map[string]schemas.Task{
		"pipe is a socket, pipe or device": {Image: "alpine", Files: map[string]schemas.File{"f": {From: src}}},
		"no such file":                     {Image: "alpine", Files: map[string]schemas.File{"f": {From: src + "/absent"}}},
		"with another spec":                {ID: "good", Image: "debian"},
	} {
		wantError(t, errOf(c.SubmitAll(ctx, []schemas.Task{{ID: "good", Image: "alpine"}, bad})), want)
		wantKind(t, errOf(c.Status(ctx, "good")), client.ErrNotFound)
	}
}

func TestLocalImages(t *testing.T) {
	ctx, server := t.Context(), apitest.Start(t)
	local := must(client.New(server.URL))
	const one, two = `{"annotations":{"org.opencontainers.image.ref.name":"v1"}}`, `{"annotations":{"io.containerd.image.name":"docker.io/library/app:v2"}}`
	const index = `{"schemaVersion":2,"manifests":[` + one + "," + two + `]}`
	dir := folderOf(t, map[string]string{"app/index.json": index, "app/blobs/x": "X", "saved.tar": "an archive"})
	t.Chdir(dir)
	check(os.Symlink(folderOf(t, map[string]string{"index.json": index}), "outside"))
	for name, runner := range map[string]schemas.Runner{
		"a": {Queues: []string{"near", "mixed"}, LocalImages: []string{dir}},
		"b": {Queues: []string{"any", "near"}, LocalImages: []string{"/"}},
		"c": {Queues: []string{"mixed"}, LocalImages: []string{dir + "/ap"}},
	} {
		runner.Name = name
		check(server.Backend.Ledger.ReportRunner(ctx, runner, time.Hour))
	}

	// This one reaches the same stores under a name that is not loopback's.
	address := strings.TrimPrefix(apitest.Serve(t, api.New(server.Service, api.Config{Tokens: apitest.Tokens(t)})), "http://")
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", address) }}
	remote := must(client.New("rekindle.example", client.WithToken(apitest.BobToken), client.WithHTTPClient(&http.Client{Transport: transport})))

	const whole = "blobs/= blobs/x=X index.json=" + index
	for _, test := range []struct {
		client             *client.Client
		queue, image, want string
	}{
		{local, "near", "oci:app:v1", "oci:" + dir + "/app:v1"},
		{local, "any", "docker-archive:./saved.tar", "docker-archive:" + dir + "/saved.tar"},
		{remote, "any", "oci:" + dir + "/theirs", "oci:" + dir + "/theirs"},
		{local, "near", "oci:outside", "index.json=" + index},
		{local, "mixed", "oci:app", whole},
		{local, "unserved", "oci:app", whole},
		{remote, "any", "oci:app", whole},
		{remote, "any", "oci:app:app:v2", `blobs/= blobs/x=X index.json={"schemaVersion":2,"manifests":[` + two + `]}`},
	} {
		spec := must(test.client.Submit(ctx, schemas.Task{Image: test.image, Queue: test.queue})).Spec
		got := spec.Image
		if strings.HasPrefix(got, "blob:") {
			got = contents(blobOf(t, server, spec, got))
		}
		if got != test.want {
			t.Errorf("%s on queue %s became %s, want %s", test.image, test.queue, got, test.want)
		}
	}
	for image, want := range map[string]string{"oci:absent": "not found", "oci:.": "not an OCI layout", "oci:app:v3": `no image tagged "v3"`} {
		wantError(t, errOf(local.Submit(ctx, schemas.Task{Image: image})), want)
	}
}

func TestDockerDaemonImages(t *testing.T) {
	ctx, server := t.Context(), apitest.Start(t)
	c := must(client.New(server.URL))
	// PATH holds nothing but this stand-in, so no real daemon is ever asked.
	// The times in what docker saves differ from call to call, and must not change the digest.
	dir := folderOf(t, map[string]string{"manifest.json": "[]", "docker": `#!/bin/sh
[ "$*" = "save -- app:latest" ] || { echo "No such image: $3" >&2; exit 1; }
cd "${0%/*}" && ` + must(exec.LookPath("tar")) + " -cf - manifest.json"})
	task := schemas.Task{ID: "a", Image: "docker-daemon:app"}

	t.Setenv("PATH", t.TempDir())
	wantError(t, errOf(c.Submit(ctx, task)), "docker is not on PATH")

	t.Setenv("PATH", dir)
	spec := must(c.Submit(ctx, task)).Spec
	if got := contents(blobOf(t, server, spec, spec.Image)); got != "manifest.json=[]" {
		t.Errorf("uploaded %s", got)
	}
	check(os.Chtimes(filepath.Join(dir, "manifest.json"), time.Time{}, time.Unix(1e9, 0)))
	must(c.Submit(ctx, task))
	wantError(t, errOf(c.Submit(ctx, schemas.Task{Image: "docker-daemon:other:1"})), "No such image: other:1")

	id := must(c.Submit(ctx, schemas.Task{Image: "alpine"})).ID
	must(c.Cancel(ctx, id))
	if got := must(c.Retry(ctx, id, schemas.Overrides{Image: task.Image})).Spec.Image; got != spec.Image {
		t.Errorf("retried with image %s, want %s", got, spec.Image)
	}
}
