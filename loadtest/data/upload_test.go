package data

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func uploads(t *testing.T, f *fleet) {
	sites := noise(scaled(3_000_000, 50_000_000))
	run := func(dir string) rig.Result {
		cmd := f.Command(t, "run", "--id", "upload", "--user", "app", "--file", "crawl.sh", "--file", "sites.csv", "--file", "lib",
			"oci:image", "sh", "-e", "crawl.sh")
		cmd.Dir = dir
		return rig.Capture(t, cmd)
	}

	want := fmt.Sprintf("from the folder\n%d app\napp 750\nempty\ntool\ntwo words\n", len(sites))
	if got := run(project(t, sites)).OK(t); got != want {
		t.Errorf("the task printed %q, want %q", got, want)
	}
	if f.read(t, "upload", "/workspace/sites.csv") != string(sites) {
		t.Error("the large file came back changed")
	}

	// Another checkout: the same contents, with other paths and times.
	other := project(t, sites)
	if got := run(other).OK(t); got != want {
		t.Errorf("the same task again printed %q", got)
	}
	if s := f.finish(t, "upload", schemas.OutcomeSucceeded); !strings.HasPrefix(s.Spec.Image, "blob:sha256:") {
		t.Errorf("the image is %s, not an upload", s.Spec.Image)
	}

	must(t, os.WriteFile(filepath.Join(other, "sites.csv"), nil, 0o644))
	if got := run(other); got.Code != 125 || !strings.Contains(got.Stderr, "upload") {
		t.Errorf("the same id with another file gave %+v", got)
	}
}

// project is a user's folder, with a script, its data, a folder and an image.
func project(t *testing.T, sites []byte) string {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	script := "lib/tool; stat -c '%s %U' sites.csv; stat -c '%U %a' 'lib/two words'; ls lib"
	must(t, os.WriteFile(at("crawl.sh"), []byte(script), 0o644))
	must(t, os.WriteFile(at("sites.csv"), sites, 0o644))
	must(t, os.MkdirAll(at("lib/empty"), 0o755))
	must(t, os.WriteFile(at("lib/two words"), []byte("#!/bin/sh\necho from the folder\n"), 0o644))
	must(t, os.Chmod(at("lib/two words"), 0o750))
	must(t, os.Symlink("two words", at("lib/tool")))
	must(t, os.CopyFS(at("image"), os.DirFS(imagetest.Layout(t, rig.Busybox(t)))))
	return dir
}
