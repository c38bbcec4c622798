package sandboxes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

func digest(t *testing.T, r io.Reader) string {
	t.Helper()
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	check(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func testFiles(t *testing.T, w *world, b box) {
	const folder, odd = "/workspace/new/deep", "100% é?#\n.txt"
	ctx := rig.Context(t)
	check(t, b.WriteFile(ctx, folder+"/"+odd, strings.NewReader("old")))
	entries, err := b.ReadDir(ctx, "new/deep")
	if err != nil || len(entries) != 1 || entries[0].Name != odd || entries[0].Size != 3 {
		t.Errorf("listed %+v, %v", entries, err)
	}

	cut := errors.New("cut off")
	refused(t, b.WriteFile(ctx, folder+"/"+odd, io.MultiReader(noise(1<<20), iotest.ErrReader(cut))), cut)
	stalled, typing := io.Pipe()
	impatient, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	refused(t, b.WriteFile(impatient, folder+"/"+odd, stalled), context.DeadlineExceeded)
	check(t, typing.Close())
	rig.Eventually(t, "only the old file is there", func() bool { return b.sh("cd "+folder+"; ls -A | grep -c rekindle; cat *") == "0\nold" })

	refused(t, b.WriteFile(ctx, folder, noise(8<<20)), client.ErrConflict, folder)
	refused(t, b.RemoveFile(ctx, folder), client.ErrConflict, "not empty")
	refused(t, b.RemoveAll(ctx, "/"), client.ErrInvalid, "root")
	_, err = b.OpenFile(ctx, "/dev/zero")
	refused(t, err, client.ErrInvalid, "neither a file nor a folder")
	check(t, b.RemoveAll(ctx, folder))
	_, err = b.ReadDir(ctx, folder)
	refused(t, err, client.ErrNotFound, folder)

	const route = " /v1/sandboxes/chat/files//workspace/page.html"
	call(t, w.Daemon, aliceToken, "PUT"+route+"?mode=999", "").want(t, 422, "octal")
	call(t, w.Daemon, aliceToken, "PUT"+route+"?mode=600", "<script>").want(t, 204)
	header := call(t, w.Daemon, aliceToken, "GET"+route, "").want(t, 200, "<script>").header
	equal(t, header.Get("Content-Type")+" "+header.Get("Rekindle-File-Mode"), "application/octet-stream 0600")
}

// testLargeFile copies a file in, and out inside its folder, and watches the
// memory of the client and of the daemon, which is server and runner in one.
func testLargeFile(t *testing.T, w *world, b box) {
	size, bound := int64(8<<20), int64(128<<20)
	if large {
		size = 1 << 30
	}
	dir := t.TempDir()
	copyFiles := func(cmd *exec.Cmd) {
		if large { // on a busy machine, that outlasts the usual timeout
			cmd.Cancel = nil
		}
		began := time.Now()
		peak, daemon := runWatched(t, cmd), peakMemory(w.PID())
		t.Logf("%s: %d MiB in %s; peak memory of the client %d MiB, of the daemon %d MiB",
			cmd.Args[2:4], size>>20, time.Since(began).Round(time.Millisecond), peak>>20, daemon>>20)
		if large && (min(peak, daemon) == 0 || max(peak, daemon) > bound) {
			t.Errorf("that is not within %d MiB", bound>>20)
		}
	}
	in := w.Command(t, "sandbox", "cp", "-", "chat:large/file")
	in.Stdin = noise(size)
	copyFiles(in)
	copyFiles(w.Command(t, "sandbox", "cp", "chat:large", dir))

	copied, err := os.Open(filepath.Join(dir, "large", "file"))
	check(t, err)
	equal(t, digest(t, copied), digest(t, noise(size)))
	check(t, errors.Join(copied.Close(), b.RemoveAll(rig.Context(t), "large")))
}

// runWatched returns a command's peak memory. Its rusage would not do: that starts at its parent's peak.
func runWatched(t *testing.T, cmd *exec.Cmd) (peak int64) {
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			check(t, err)
			return peak
		case <-time.After(50 * time.Millisecond):
			peak = max(peak, peakMemory(cmd.Process.Pid))
		}
	}
}

// peakMemory is 0 for a process that has ended.
func peakMemory(pid int) (bytes int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &bytes)
	return bytes << 10
}

func testForward(t *testing.T, w *world, b box) {
	_, err := b.Dial(rig.Context(t), 7000)
	refused(t, err, client.ErrUnavailable, "nothing in the sandbox listens on port 7000", "ended with exit code 1")

	// It answers only at the end of its input, so each direction has to close alone.
	server := b.start(shell("nc -ll -p 7000 -e sha256sum"))
	rig.Eventually(t, "it listens", func() bool { return strings.Contains(b.sh("netstat -ltn"), ":7000") })
	address := forward(t, w.Daemon, b.ID(), "7000")
	var conns []*net.TCPConn
	for range 3 {
		conn, err := net.Dial("tcp", address)
		check(t, err)
		check(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
		conns = append(conns, conn.(*net.TCPConn))
	}
	for i, conn := range conns {
		size := int64(i) << 19
		_, err := io.Copy(conn, noise(size))
		check(t, errors.Join(err, conn.CloseWrite()))
		reply, err := io.ReadAll(conn)
		check(t, errors.Join(err, conn.Close()))
		equal(t, string(reply), digest(t, noise(size))+"  -\n")
	}
	check(t, b.RemoveProcess(rig.Context(t), server))
}
