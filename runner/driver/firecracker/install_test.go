package firecracker_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

const archivePath = "/v1.16.1/firecracker-v1.16.1-x86_64.tgz"

// release is laid out like an official one. Each program holds its own name.
func release(programs ...string) map[string][]byte {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	for _, name := range programs {
		check(w.WriteHeader(&tar.Header{Name: "release-v1.16.1-x86_64/" + name + "-v1.16.1-x86_64", Size: int64(len(name))}))
		must(w.Write([]byte(name)))
	}
	check(w.Close())
	check(compressor.Close())
	return map[string][]byte{
		archivePath:                 archive.Bytes(),
		archivePath + ".sha256.txt": fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive.Bytes()), filepath.Base(archivePath)),
	}
}

// installer is the install script, with a mirror on loopback and a PATH that
// cannot hold this machine's own Firecracker.
type installer struct {
	dir, bin, mirror string
	requests         atomic.Int32
}

func newInstaller(t *testing.T, kvmWorks bool, files map[string][]byte) *installer {
	t.Helper()
	if found := must(filepath.Glob("/usr/sbin/jailer")); len(found) > 0 {
		t.Skip("Firecracker is installed where it is always found")
	}
	in := &installer{dir: t.TempDir(), bin: t.TempDir()}
	writeFile(t, filepath.Join(in.dir, "install.sh"), string(must(os.ReadFile("../../../deploy/install-firecracker.sh"))))
	writeFile(t, filepath.Join(in.dir, "kvm-works.sh"), fmt.Sprintf("#!/bin/sh\n%t\n", kvmWorks))
	for _, tool := range strings.Fields("awk curl dirname gzip id install mktemp rm sha256sum tar uname") {
		path, err := exec.LookPath(tool)
		if err != nil {
			t.Fatal(err)
		}
		check(os.Symlink(path, filepath.Join(in.dir, tool)))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in.requests.Add(1)
		if data, ok := files[r.URL.Path]; ok {
			_, _ = w.Write(data) // The script reports a short download.
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	in.mirror = server.URL
	return in
}

// run returns what the script printed, and the files that are then installed.
func (in *installer) run(t *testing.T) (output string, installed []string) {
	t.Helper()
	cmd := exec.Command(filepath.Join(in.dir, "install.sh"), "vmlinux")
	cmd.Env = []string{"PATH=" + in.dir + ":" + in.bin, "FIRECRACKER_RELEASES=" + in.mirror, "FIRECRACKER_BIN=" + in.bin}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("the script must never fail a build: %v\n%s", err, out)
	}
	return string(out), must(filepath.Glob(filepath.Join(in.bin, "*")))
}

func TestInstallOnce(t *testing.T) {
	in := newInstaller(t, true, release("firecracker", "jailer", "snapshot-editor"))
	output, installed := in.run(t)
	if len(installed) != 2 {
		t.Fatalf("installed %q:\n%s", installed, output)
	}
	for _, path := range installed {
		if content, mode := must(os.ReadFile(path)), must(os.Stat(path)).Mode(); string(content) != filepath.Base(path) || mode != 0o755 {
			t.Errorf("%s holds %q, with mode %v", path, content, mode)
		}
	}
	if output, _ := in.run(t); output != "" || in.requests.Load() != 2 {
		t.Errorf("two runs made %d requests, and the second said %q", in.requests.Load(), output)
	}
}

func TestInstallNothingWithoutKVM(t *testing.T) {
	in := newInstaller(t, false, release("firecracker", "jailer"))
	if _, installed := in.run(t); len(installed) > 0 || in.requests.Load() > 0 {
		t.Errorf("made %d requests and installed %q", in.requests.Load(), installed)
	}
}

func TestInstallFailureIsReported(t *testing.T) {
	tampered, unsigned := release("firecracker", "jailer"), release("firecracker", "jailer")
	tampered[archivePath] = release("jailer", "firecracker")[archivePath]
	delete(unsigned, archivePath+".sha256.txt")

	for words, files := range map[string]map[string][]byte{
		"cannot download":                       nil,
		".sha256.txt":                           unsigned,
		"does not match its published checksum": tampered,
		"cannot unpack jailer":                  release("firecracker"),
	} {
		output, installed := newInstaller(t, true, files).run(t)
		if len(installed) > 0 || !strings.Contains(output, words) || !strings.Contains(output, "going on with QEMU") {
			t.Errorf("want a report of %q; installed %q and said:\n%s", words, installed, output)
		}
	}
}
