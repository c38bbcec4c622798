package data

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// workspaceImage is busybox with the command in internal/workspace.
func workspaceImage(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "workspace")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./internal/workspace")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	rig.Capture(t, build).OK(t)
	program, err := os.ReadFile(path)
	must(t, err)
	layer := imagetest.Tar(t, imagetest.Executable("bin/workspace", string(program)))
	return "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{}, vmtest.BusyboxTar(t), layer))
}

// memoryOf reads one of the kernel's figures for a daemon's own process, in bytes.
func memoryOf(t *testing.T, d *rig.Daemon, figure string) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "\n"+figure+":")
	value, _, _ := strings.Cut(rest, "kB")
	return kibibytes(t, value)
}

func kibibytes(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(text))
	must(t, err)
	return n << 10
}

// chunks is JetStream's own view of the stored objects.
type chunks struct{ stream jetstream.Stream }

func openChunks(t *testing.T, f *fleet) chunks {
	t.Helper()
	conn, err := nats.Connect(f.natsURL, nats.Timeout(rig.Timeout))
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	stream, err := js.Stream(rig.Context(t), natsstore.Stream)
	must(t, err)
	return chunks{stream}
}

func (c chunks) state(t *testing.T) jetstream.StreamState {
	t.Helper()
	info, err := c.stream.Info(rig.Context(t))
	must(t, err)
	return info.State
}

// storedAfter adds up the tasks' objects, but not uploads, that came after a sequence number and are still there.
func (c chunks) storedAfter(t *testing.T, seq uint64) (bytes int) {
	t.Helper()
	for ctx := rig.Context(t); ; {
		msg, err := c.stream.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject("rekindle.chunks.t.>"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return bytes
		}
		must(t, err)
		seq, bytes = msg.Sequence, bytes+len(msg.Data)
	}
}
