package vmtest

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// BusyboxTar returns a small root file system: the host's static busybox with
// all its commands in /bin, and the users root, app (1000) and nobody.
func BusyboxTar(t testing.TB) []byte {
	t.Helper()
	data, err := busyboxTar()
	if err != nil {
		t.Fatalf("make a root file system: %v; install busybox-static", err)
	}
	return bytes.Clone(data)
}

// RootDisk returns the path of BusyboxTar as an ext4 image.
func RootDisk(t testing.TB) string {
	t.Helper()
	disk, err := os.Create(filepath.Join(t.TempDir(), "root.ext4"))
	if err != nil {
		t.Fatal(err)
	}
	err = tar2ext4.Convert(bytes.NewReader(BusyboxTar(t)), disk)
	// A jailed monitor reads it as another user.
	if err := errors.Join(err, disk.Chmod(0o644), disk.Close()); err != nil {
		t.Fatalf("make a root disk: %v", err)
	}
	return disk.Name()
}

var busyboxTar = sync.OnceValues(func() ([]byte, error) {
	program, commands, err := findBusybox()
	if err != nil {
		return nil, err
	}
	var (
		buf  bytes.Buffer
		w    = tar.NewWriter(&buf)
		errs []error
	)
	add := func(h tar.Header, content string) {
		h.Size = int64(len(content))
		errs = append(errs, w.WriteHeader(&h))
		_, err := io.WriteString(w, content)
		errs = append(errs, err)
	}
	add(tar.Header{Name: "bin/", Mode: 0o755}, "")
	add(tar.Header{Name: "etc/", Mode: 0o755}, "")
	add(tar.Header{Name: "root/", Mode: 0o700}, "")
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, "")
	add(tar.Header{Name: "etc/passwd", Mode: 0o644},
		"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
	add(tar.Header{Name: "etc/group", Mode: 0o644}, "root:x:0:\napp:x:1000:\nnogroup:x:65534:\n")
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, string(program))
	for _, name := range commands {
		if name != "busybox" {
			add(tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, "")
		}
	}
	err = errors.Join(append(errs, w.Close())...)
	return buf.Bytes(), err
})

func findBusybox() (program []byte, commands []string, err error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, nil, err
	}
	if program, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, nil, fmt.Errorf("read %s: %w", path, err)
	}
	if file.Section(".interp") != nil {
		return nil, nil, fmt.Errorf("%s is linked dynamically", path)
	}
	list, err := exec.Command(path, "--list").Output()
	return program, strings.Fields(string(list)), err
}
