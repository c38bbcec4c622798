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

// program stands in for one that only says its name and release.
func program(name, version string) string {
	return fmt.Sprintf("#!/bin/sh\necho %s %s\n", name, version)
}

// release is laid out like an official one.
func release(programs ...string) map[string][]byte {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	for _, name := range programs {
		text := program(name, "v1.16.1")
		check(w.WriteHeader(&tar.Header{Name: "release-v1.16.1-x86_64/" + name + "-v1.16.1-x86_64", Size: int64(len(text))}))
		must(w.Write([]byte(text)))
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
	writeFile(t, filepath.Join(in.dir, "kvm-works.sh"), fmt.Sprintf("#!/bin/sh\necho join the group kvm\n%t\n", kvmWorks))
	for _, tool := range strings.Fields("awk curl dirname gzip id install mktemp rm sha256sum sort tar uname") {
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

// run returns what the script printed. It must say what to do next exactly if it fails.
func (in *installer) run(t *testing.T, flags ...string) string {
	t.Helper()
	cmd := exec.Command(filepath.Join(in.dir, "install.sh"), append(flags, "vmlinux")...)
	cmd.Env = []string{"PATH=" + in.dir + ":" + in.bin, "FIRECRACKER_RELEASES=" + in.mirror, "FIRECRACKER_BIN=" + in.bin}
	out, err := cmd.CombinedOutput()
	if (err != nil) != strings.Contains(string(out), "run: "+cmd.Path+" vmlinux") {
		t.Errorf("the script ended with %v, and said:\n%s", err, out)
	}
	return string(out)
}

// installed is what the programs in the folder say that they are.
func (in *installer) installed() (versions string) {
	for _, path := range must(filepath.Glob(filepath.Join(in.bin, "*"))) {
		versions += string(must(exec.Command(path).Output()))
	}
	return versions
}

const pinned = "firecracker v1.16.1\njailer v1.16.1\n"

func TestInstallOnce(t *testing.T) {
	in := newInstaller(t, true, release("firecracker", "jailer", "snapshot-editor"))
	if output := in.run(t, "--keep"); in.installed() != pinned {
		t.Fatalf("installed %q:\n%s", in.installed(), output)
	}
	if output := in.run(t); output != "" || in.requests.Load() != 2 {
		t.Errorf("two runs made %d requests, and the second said %q", in.requests.Load(), output)
	}
}

func TestInstallSaysWhyKVMIsUnusable(t *testing.T) {
	in := newInstaller(t, false, release("firecracker", "jailer"))
	if output := in.run(t); in.installed() != "" || in.requests.Load() > 0 || !strings.Contains(output, "join the group kvm") {
		t.Errorf("made %d requests, installed %q and said:\n%s", in.requests.Load(), in.installed(), output)
	}
}

func TestInstallOverAnotherRelease(t *testing.T) {
	for _, c := range []struct{ firecracker, jailer, complaint string }{
		{"v1.17.0", "v1.17.0", ""},
		{"v1.16.10", "v1.16.10", ""},
		{"v1.16.0", "v1.16.0", "firecracker is v1.16.0"},
		{"v1.9.1", "v1.9.1", "firecracker is v1.9.1"},
		{"v1.16.1", "v1.15.0", "jailer is v1.15.0"},
		{"broken", "broken", "firecracker is of no known release"},
	} {
		in := newInstaller(t, true, release("firecracker", "jailer"))
		writeFile(t, filepath.Join(in.bin, "firecracker"), program("firecracker", c.firecracker))
		writeFile(t, filepath.Join(in.bin, "jailer"), program("jailer", c.jailer))
		want := in.installed()
		output := in.run(t, "--keep")
		if in.installed() != want || !strings.Contains(output, c.complaint) || (output == "") != (c.complaint == "") {
			t.Errorf("%v: --keep left %q and said:\n%s", c, in.installed(), output)
		}
		if c.complaint != "" {
			want = pinned
		}
		if output := in.run(t); in.installed() != want {
			t.Errorf("%v: left %q and said:\n%s", c, in.installed(), output)
		}
	}
}

func TestInstallBehindAnOlderRelease(t *testing.T) {
	in := newInstaller(t, true, release("firecracker", "jailer"))
	writeFile(t, filepath.Join(in.dir, "firecracker"), program("firecracker", "v1.14.0"))
	if output := in.run(t); !strings.Contains(output, "Put "+in.bin+" first on PATH") {
		t.Errorf("the script said:\n%s", output)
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
		in := newInstaller(t, true, files)
		if output := in.run(t); in.installed() != "" || !strings.Contains(output, words) {
			t.Errorf("want a report of %q; installed %q and said:\n%s", words, in.installed(), output)
		}
	}
}
