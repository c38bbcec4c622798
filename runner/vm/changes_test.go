package vm_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// chain keeps a task's checkpoints from one attempt to the next, as a runner does.
type chain struct {
	store    memstore.Store
	ref      checkpoint.Ref
	state    []byte
	attempts int
	// changed says of each checkpoint whether its files differed from the last's.
	changed []bool
}

func (c *chain) writer(t testing.TB) *checkpoint.Writer {
	c.attempts++
	token := string(rune('a' + c.attempts))
	w, err := checkpoint.NewWriter(t.Context(), &c.store, checkpoint.Scope{ID: "task", Incarnation: "one"}, token, c.ref, 0)
	must(t, err)
	return w
}

func (c *chain) hooks(t testing.TB, box *vm.VM) vm.Hooks {
	return c.hooksOf(c.writer(t), box)
}

func (c *chain) hooksOf(w *checkpoint.Writer, box *vm.VM) vm.Hooks {
	return vm.Hooks{Checkpoint: func(ctx context.Context, state []byte) error {
		var spool bytes.Buffer
		if err := box.Changes(ctx, &spool); err != nil {
			return err
		}
		draft, err := w.Save(ctx, &spool)
		if err != nil {
			return err
		}
		c.ref, c.state, c.changed = draft.Ref, state, append(c.changed, draft.Changed)
		return errors.Join(draft.Committed(ctx), box.AckChanges(ctx))
	}}
}

// attempt boots from the last checkpoint, and runs a script.
func (c *chain) attempt(t *testing.T, config vm.Config, text, want string) *vm.VM {
	t.Helper()
	w := c.writer(t)
	if c.state != nil {
		config.State, config.SkipPersisted = c.state, true
		config.Restore = w.Restore
	}
	box := boot(t, config)
	cmd := script("set -e\n" + text)
	cmd.Hooks = c.hooksOf(w, box)
	prints(t, box, cmd, want)
	return box
}

func (c *chain) wantAbsent(t *testing.T, paths ...string) {
	t.Helper()
	saved, err := checkpoint.Open(t.Context(), &c.store, c.ref)
	must(t, err)
	for _, path := range paths {
		if _, err := saved.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("look for %s in the checkpoint: got %v, want it absent", path, err)
		}
	}
}

func TestResumeWithAllFiles(t *testing.T) {
	t.Parallel()
	config := vm.Config{
		Hostname: "first",
		RootDisk: rootDisk(t, append(busybox(t),
			folder("opt", 0o755, 0), folder("opt/old", 0o755, 0), file("opt/old/a", 0o644, "a"), file("opt/gone", 0o644, "x"), symlink("out", "tmp"),
		)...),
		Files: []vm.InitialFile{given("kept", "given"), given("eaten", "given"), givenBlob("/out/z", nil), given("/tmp/scratch", "given")},
	}
	var task chain
	first := task.attempt(t, config, `
		mkdir -p /usr/local/bin; printf '#!/bin/sh\necho installed' >/usr/local/bin/tool; chmod 755 /usr/local/bin/tool
		rm /opt/gone eaten; rm -r /opt/old; mkdir /opt/old; touch /opt/old/b
		echo edited >kept; echo '10.0.0.1 mine' >>/etc/hosts
		touch /tmp/x /run/x /dev/shm/x
		rekindle checkpoint 1
		ln kept hard; rekindle checkpoint 2
		rekindle checkpoint 3
		echo late >kept; touch late`, "")
	must(t, first.Close())
	task.wantAbsent(t, "/etc", "/tmp", "/run", "/dev", "/proc", "/usr/bin/rekindle")

	config.Hostname = "second"
	config.Files[0] = givenBlob("kept", errors.New("a file that the checkpoint covers was opened"))
	second := task.attempt(t, config, `
		cat /run/rekindle/state; echo; tool; ls /opt /opt/old . /tmp /run /dev/shm | xargs
		cat kept /tmp/scratch /etc/hostname; stat -c %h hard; grep -c mine /etc/hosts || true
		rekindle checkpoint 4`,
		"3\ninstalled\n.: hard kept /dev/shm: /opt: old /opt/old: b /run: rekindle /tmp: scratch z\nedited\ngivensecond\n2\n0")
	if want := []bool{true, true, false, false}; !slices.Equal(task.changed, want) {
		t.Errorf("the checkpoints changed files as %v, want %v", task.changed, want)
	}
	t.Run("killing the init", func(t *testing.T) { wantHalt(t, second, "kill -9 1; kill 1; sleep 1000") })
}

func TestResumeWithListedFolders(t *testing.T) {
	t.Parallel()
	config := vm.Config{
		RootDisk: rootDisk(t, append(busybox(t), folder("srv", 0o755, 0), folder("srv/data", 0o755, 1000), symlink("data", "srv/data"))...),
		User:     "app",
		Persist:  []string{"/workspace/out", "/data"},
		Files: []vm.InitialFile{
			given("main", "given"), given("out/eaten", "given"),
			givenFolder(t, ".", file("lib", 0o644, "given"), folder("out", 0o755, 0), file("out/seed", 0o644, "given")),
		},
	}
	var task chain
	first := task.attempt(t, config, `
		echo edited | tee main lib out/seed /data/db other >/dev/null; rm out/eaten
		rekindle checkpoint`, "")
	must(t, first.Close())
	task.wantAbsent(t, "/workspace/main", "/workspace/other")

	task.attempt(t, config, `
		wc -c </run/rekindle/state; ls . out | xargs; cat main lib out/seed /data/db
		touch new; rekindle checkpoint`,
		"0\n.: lib main out out: seed\ngivengivenedited\nedited")
	if want := []bool{true, false}; !slices.Equal(task.changed, want) {
		t.Errorf("the checkpoints changed files as %v, want %v", task.changed, want)
	}
}
