package clients

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// testTypeScript runs the tests in a project outside the checkout, which has installed what `npm pack` made.
// $TYPESCRIPT_TESTS may name some of them, as in "tasks sandboxes". Runners can read the folder images.
func testTypeScript(t *testing.T, env []string, images string) {
	build := filepath.Join(filepath.Dir(rig.Program(t)), "..")
	node, project := filepath.Join(build, "node", "bin", "node"), t.TempDir()
	if _, err := os.Stat(filepath.Join(build, "typescript", "tests-compiled")); err != nil {
		t.Fatalf("%v: run `make test-typescript`", err)
	}
	rig.Capture(t, exec.CommandContext(t.Context(), "cp", "-a", filepath.Join(build, "typescript")+"/.", project)).OK(t)
	checkout, err := filepath.Abs(filepath.Join("..", ".."))
	if err != nil {
		t.Fatal(err)
	}
	layout := filepath.Join(images, "node")
	if err := os.Rename(imagetest.Layout(t, nodeImage(t, node)), layout); err != nil {
		t.Fatal(err)
	}

	files, _ := filepath.Glob(filepath.Join(project, "test", "*.test.js")) // the pattern is valid
	if names := strings.Fields(os.Getenv("TYPESCRIPT_TESTS")); len(names) > 0 {
		files = slices.DeleteFunc(files, func(file string) bool {
			return !slices.Contains(names, strings.TrimSuffix(filepath.Base(file), ".test.js"))
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Timeout)
	defer cancel()
	// One file waits out a real silence, so another runs beside it.
	tests := exec.CommandContext(ctx, node, append([]string{"--test", "--test-concurrency=2", "--test-reporter=spec"}, files...)...)
	tests.Dir, tests.Env = project, slices.Concat(env, certificate(t), []string{"TEST_CHECKOUT=" + checkout, "TEST_NODE_LAYOUT=" + layout})
	tests.Cancel, tests.WaitDelay = func() error { return tests.Process.Signal(os.Interrupt) }, rig.Timeout
	t.Log(strings.TrimSpace(rig.Capture(t, tests).OK(t)))
}

// nodeImage is busybox with a node, and the libraries that it loads.
func nodeImage(t *testing.T, node string) v1.Image {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	entries := []imagetest.Entry{imagetest.Executable("bin/node", read(node))}
	loaded := rig.Capture(t, exec.CommandContext(t.Context(), "ldd", node)).OK(t)
	for _, library := range regexp.MustCompile(`(/.*) \(0x`).FindAllStringSubmatch(loaded, -1) {
		entries = append(entries, imagetest.Executable("lib64/"+filepath.Base(library[1]), read(library[1])))
	}
	return imagetest.Build(t, v1.Config{Env: []string{"LD_LIBRARY_PATH=/lib64"}}, vmtest.BusyboxTar(t), imagetest.Tar(t, entries...))
}

// certificate writes httptest's own, which is for 127.0.0.1, and returns the variables that name its files.
func certificate(t *testing.T) (env []string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	for name, block := range map[string]*pem.Block{
		"TEST_TLS_CERT": {Type: "CERTIFICATE", Bytes: server.Certificate().Raw},
		"TEST_TLS_KEY":  {Type: "PRIVATE KEY", Bytes: key},
	} {
		path := filepath.Join(t.TempDir(), "pem")
		if err := errors.Join(err, os.WriteFile(path, pem.EncodeToMemory(block), 0o600)); err != nil {
			t.Fatal(err)
		}
		env = append(env, name+"="+path)
	}
	return env
}
