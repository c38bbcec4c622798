package runner_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestARunnerMasksATasksSavedFiles(t *testing.T) {
	f := newFleet(t, options{})
	const secret = "hunter2-hunter2"
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "KEY"), []byte(secret), 0o600))
	drain := f.runner(runner.Config{SecretsDir: dir})
	text := strings.Repeat(secret+"h.", 200_000) // wherever a page ends, a value is near
	write := func(g *sim.Guest) int {
		g.WriteFile("long", []byte(text))
		g.WriteFile("name-"+secret, nil)
		return 0
	}
	f.submit(schemas.Task{ID: "secret", Secrets: []string{"KEY"}}, write)
	f.submit(schemas.Task{ID: "plain"}, write)
	f.expect("secret", "succeeded", "succeeded")
	f.expect("plain", "succeeded", "succeeded")
	f.runner(runner.Config{Name: "ignorant"})

	url := apitest.Serve(t, api.New(f.Service, api.Config{}))
	masked, exact := must(client.New(url, client.WithMaskedFiles())), must(client.New(url))
	read := func(c *client.Client, id string) string {
		file := must(c.OpenFile(f.ctx, id, "/workspace/long"))
		defer func() { check(file.Close()) }()
		return string(must(io.ReadAll(file)))
	}
	if read(masked, "secret") != strings.ReplaceAll(text, secret, "***") {
		t.Error("the file is not masked")
	}
	if entries := must(masked.ReadDir(f.ctx, "secret", "/workspace")); len(entries) != 2 || entries[1].Name != "name-***" {
		t.Errorf("the folder holds %+v", entries)
	}
	if _, err := masked.OpenFolder(f.ctx, "secret", "/workspace"); err == nil {
		t.Error("a tar passes for masked")
	}

	drain()
	_, err := masked.OpenFile(f.ctx, "secret", "/workspace/long")
	wantUnavailable(t, err, "runner ignorant: secret KEY: unknown")
	if read(exact, "secret") != text || read(masked, "plain") != text {
		t.Error("a file that needs no mask has changed")
	}
}

func TestASandboxMasksTheSecretsOfItsTask(t *testing.T) {
	f := newSandboxFleet(t)
	dir := t.TempDir()
	for _, name := range []string{"KEY", "OTHER"} {
		check(os.WriteFile(filepath.Join(dir, name), []byte("value-of-"+name), 0o600))
	}
	f.runner(runner.Config{SecretsDir: dir})
	f.submit(schemas.Task{ID: "a", Secrets: []string{"KEY"}}, func(g *sim.Guest) int {
		g.WriteFile(g.Env["KEY"], nil)
		return 0
	})
	f.expect("a", "succeeded", "succeeded")
	s := must(f.create(schemas.SandboxSpec{FromTask: "a", Secrets: []string{"OTHER"}}))
	if got := must(f.exec(s.ID, "ls")); got != "***" {
		t.Errorf("the sandbox shows %q", got)
	}
}
