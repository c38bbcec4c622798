package imagetest

import (
	"crypto/sha256"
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

// Debian returns, as a layer, a root file system in which the named packages
// are really installed: their scripts have run and their users exist.
//
// The first call for a set of packages runs mmdebstrap against this machine's
// Debian mirrors, which needs root or user namespaces. The result is kept in
// the checkout's build/rootfs.
func Debian(t testing.TB, packages ...string) []byte {
	t.Helper()
	args := slices.Clone(bootstrapOptions)
	for _, p := range slices.Sorted(slices.Values(packages)) {
		args = append(args, "--include="+p)
	}
	dir := filepath.Join(moduleRoot(t), "build", "rootfs")
	check(t, os.MkdirAll(dir, 0o755))
	sum := sha256.Sum256([]byte(strings.Join(args, "\n")))
	path := filepath.Join(dir, fmt.Sprintf("debian-%x.tar", sum[:6]))

	lock := flock.New(path + ".lock") // packages' tests run as parallel processes
	check(t, lock.Lock())
	defer func() { check(t, lock.Unlock()) }()
	if _, err := os.Stat(path); err != nil {
		bootstrap(t, args, path)
	}
	layer, err := os.ReadFile(path)
	check(t, err)
	return layer
}

func bootstrap(t testing.TB, args []string, path string) {
	t.Helper()
	suite, sources := debianSources(t)
	cmd := exec.Command("mmdebstrap", slices.Concat(args, []string{suite, path + ".new"}, sources)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("run mmdebstrap (Debian package mmdebstrap): %v\n%s", err, out)
	}
	check(t, os.Rename(path+".new", path))
}

// debianSources returns this machine's release, and those of its apt sources that are Debian's own.
func debianSources(t testing.TB) (suite string, sources []string) {
	t.Helper()
	out, err := exec.Command("apt-get", "indextargets", "--format", "$(CODENAME) deb $(REPO_URI) $(RELEASE) main",
		"Origin: Debian", "Component: main", "Identifier: Packages").Output()
	check(t, err)
	for line := range strings.Lines(string(out)) {
		codename, source, _ := strings.Cut(strings.TrimSpace(line), " ")
		suite, _, _ = strings.Cut(codename, "-") // as in bookworm-security
		sources = append(sources, source)
	}
	if len(sources) == 0 {
		t.Fatal("apt knows no Debian mirror; on Debian, run apt-get update")
	}
	return suite, slices.Compact(sources)
}

func moduleRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	check(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run inside a checkout")
	return ""
}
