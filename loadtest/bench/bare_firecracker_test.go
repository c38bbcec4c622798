package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/firecracker"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/schemas"
)

type fields = map[string]any

// firecrackerTemplate boots a machine with no jail and no devices, and takes a snapshot of it.
func firecrackerTemplate(b *testing.B, cmdline string) (clone func() *bareVM) {
	dir := b.TempDir()
	// Firecracker adds these for the devices that a machine has.
	args := slices.DeleteFunc(strings.Fields(cmdline), func(arg string) bool { return strings.HasPrefix(arg, "virtio_mmio.") })
	original, ask := startFirecracker(b, dir)
	ask("PUT /machine-config", fields{"vcpu_count": 1, "mem_size_mib": bareRAM >> 20})
	ask("PUT /boot-source", fields{"kernel_image_path": vmtest.Guest(b).Kernel, "initrd_path": initramfs(b, nil), "boot_args": strings.Join(args, " ")})
	ask("PUT /actions", fields{"action_type": "InstanceStart"})
	original.await()
	ask("PATCH /vm", fields{"state": "Paused"})
	ask("PUT /snapshot/create", fields{"snapshot_path": "state", "mem_file_path": "memory"})
	original.stop()
	return func() *bareVM {
		m, ask := startFirecracker(b, dir)
		ask("PUT /snapshot/load", fields{"snapshot_path": "state", "mem_backend": fields{"backend_type": "File", "backend_path": "memory"}, "resume_vm": true})
		m.run("/busybox echo up")
		return m
	}
}

func startFirecracker(b *testing.B, dir string) (_ *bareVM, ask func(request string, body fields)) {
	socket := schemas.NewID()
	cmd := exec.Command(firecracker.Program, "--api-sock", socket, "--level", "Error")
	cmd.Dir = dir
	api := &http.Client{Timeout: rig.Timeout, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		for ; ; time.Sleep(time.Millisecond) {
			if conn, err := net.Dial("unix", filepath.Join(dir, socket)); err == nil || ctx.Err() != nil {
				return conn, err
			}
		}
	}}}
	return startBare(b, cmd), func(request string, body fields) {
		method, path, _ := strings.Cut(request, " ")
		encoded, err := json.Marshal(body)
		check(b, err)
		r, err := http.NewRequestWithContext(b.Context(), method, "http://firecracker"+path, bytes.NewReader(encoded))
		check(b, err)
		answer, err := api.Do(r)
		check(b, err)
		fault, _ := io.ReadAll(answer.Body) // It only words an error.
		if check(b, answer.Body.Close()); answer.StatusCode != http.StatusNoContent {
			b.Fatalf("%s: %s", request, fault)
		}
	}
}
