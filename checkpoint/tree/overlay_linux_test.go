package tree_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/treetest"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// TestOverlay changes an image through a real overlay, and expects the same view from the restored upper folder.
func TestOverlay(t *testing.T) {
	needRoot(t)
	runtime.LockOSThread() // never unlocked, so the thread and its mounts end with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skipf("SKIPPED: no mount namespace: %v", err)
	}
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	image, upper := t.TempDir(), t.TempDir()
	write(t, image, "/etc/deleted", "/etc/deleted-too", "/etc/edited", "/etc/kept", "/replaced/old", "/to-file/old", "/to-folder")

	view := mountOverlay(t, image, upper)
	for _, p := range []string{"/etc/deleted", "/etc/deleted-too", "/replaced", "/to-file", "/to-folder"} {
		must(t, os.RemoveAll(view+p))
	}
	write(t, view, "/etc/edited", "/replaced/new", "/to-file", "/to-folder/new")
	must(t, os.Link(view+"/etc/edited", view+"/linked"))

	restored, _ := clone(t, upper)
	treetest.List(t, view).Expect(t, mountOverlay(t, image, restored))
	// Mounting and reading make the overlay leave notes in the upper folder. They must not count as changes.
	if !bytes.Equal(scan(t, tree.New(upper, tree.Options{})).Bytes(), scan(t, tree.New(restored, tree.Options{})).Bytes()) {
		t.Error("the two upper folders give different streams")
	}
}

func mountOverlay(t *testing.T, image, upper string) string {
	view := t.TempDir()
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=off,metacopy=off,index=off", image, upper, t.TempDir())
	if err := unix.Mount("overlay", view, "overlay", 0, options); err != nil {
		t.Skipf("SKIPPED: cannot mount an overlay here: %v", err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(view, 0)) })
	return view
}
