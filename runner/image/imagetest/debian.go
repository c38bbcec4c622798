package imagetest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// bootstrapOptions leave out what a slim image leaves out, and all that takes time for nothing.
var bootstrapOptions = []string{
	"--variant=essential",
	"--format=tar",
	"--dpkgopt=force-unsafe-io",
	"--dpkgopt=path-exclude=/usr/share/doc/*",
	"--dpkgopt=path-exclude=/usr/share/info/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*",
	"--dpkgopt=path-exclude=/usr/share/man/*",
	"--dpkgopt=path-include=/usr/share/man/man[1-9]",
}

// withoutJIT leaves out PostgreSQL's query compiler, which is a third of its image.
var withoutJIT = []string{
	"--dpkgopt=path-exclude=/usr/lib/*/libLLVM*",
	"--dpkgopt=path-exclude=/usr/lib/*/libz3*",
	"--dpkgopt=path-exclude=/usr/lib/postgresql/*/lib/bitcode/*",
}

// Standard is Python and PostgreSQL. Each set of packages takes half a
// minute to install, so this is the only one that `make test` may ask for.
var Standard = []string{"postgresql", "python3"}

// Debian returns, as a layer, a root file system in which the named packages
// are really installed: their scripts have run and their users exist.
func Debian(t testing.TB, packages ...string) []byte {
	t.Helper()
	path, err := Bootstrap(packages...)
	check(t, err)
	layer, err := os.ReadFile(path)
	check(t, err)
	return layer
}

// Bootstrap returns the path of the layer that [Debian] reads.
//
// The first call for a set of packages runs mmdebstrap, through
// deploy/debian.sh, which needs root or user namespaces. The result is kept in
// the checkout's build/rootfs.
func Bootstrap(packages ...string) (path string, err error) {
	args := slices.Clone(bootstrapOptions)
	for _, p := range slices.Sorted(slices.Values(packages)) {
		if args = append(args, "--include="+p); p == "postgresql" {
			args = append(args, withoutJIT...)
		}
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "build", "rootfs")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(strings.Join(args, "\n")))
	path = filepath.Join(dir, fmt.Sprintf("debian-%x.tar", sum[:6]))

	lock := flock.New(path + ".lock") // packages' tests run as parallel processes
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, mmdebstrap(root, args, path)
}

func mmdebstrap(root string, args []string, path string) error {
	cmd := exec.Command(filepath.Join(root, "deploy", "debian.sh"), append([]string{"bootstrap", path + ".new"}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("run mmdebstrap (Debian package mmdebstrap): %w\n%s", err, out)
	}
	return os.Rename(path+".new", path)
}

func checkout() (string, error) {
	root, err := os.Getwd()
	for ; err == nil && root != "/"; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			return root, nil
		}
	}
	return "", errors.Join(errors.New("the test does not run inside a checkout"), err)
}
