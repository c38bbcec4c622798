package image_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// saying returns an image whose /message holds the text.
func saying(t *testing.T, text string) v1.Image {
	t.Helper()
	return imagetest.Build(t, v1.Config{Cmd: []string{"cat", "/message"}}, imagetest.Tar(t, imagetest.File("message", text)))
}

func firstLayer(img v1.Image) v1.Hash { return must(img.Manifest()).Layers[0].Digest }

type cache struct {
	*image.Cache
	config image.Config
}

// onLoopback lets pulls reach the tests' registries, with no credentials.
var onLoopback = image.Registries{AllowNet: []network.Range{must(network.ParseRange("127.0.0.1"))}}

// newCache also keeps the test from the Docker credentials of whoever runs it.
func newCache(t *testing.T, cfg image.Config) cache {
	t.Helper()
	login(t, `{}`)
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	if reflect.ValueOf(cfg.Registries).IsZero() {
		cfg.Registries = onLoopback
	}
	return cache{must(image.NewCache(cfg)), cfg}
}

func login(t *testing.T, config string) {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
}

var anyPath = image.Config{LocalDirs: []string{"/"}}

// wantMessage gets an image, checks its /message, and releases it.
func (c cache) wantMessage(t *testing.T, req image.Request, want string) *image.Image {
	t.Helper()
	img, err := c.Get(t.Context(), req)
	check(t, err)
	defer img.Release()
	got, err := exec.Command("/sbin/debugfs", "-R", "cat /message", img.Disk).Output()
	check(t, err)
	if string(got) != want {
		t.Errorf("%s says %.50q, want %.50q", req.Ref, got, want)
	}
	return img
}

const (
	permanent = true
	transient = false
)

// wantError checks that Get fails, names the image and the cause, and leaves
// no files. It returns the message.
func (c cache) wantError(t *testing.T, req image.Request, wantPermanent bool, cause string) string {
	t.Helper()
	before := c.files()
	_, err := c.Get(t.Context(), req)
	if err == nil {
		t.Fatalf("Get(%s) succeeded, want %q", req.Ref, cause)
	}
	if text := err.Error(); !strings.Contains(text, req.Ref) || !strings.Contains(text, cause) || image.IsPermanent(err) != wantPermanent {
		t.Errorf("Get = %v (permanent: %t)\nwant %q (permanent: %t)", err, image.IsPermanent(err), cause, wantPermanent)
	}
	if after := c.files(); len(after) != len(before) {
		t.Errorf("the cache went from %q to %q", before, after)
	}
	return err.Error()
}

// files lists the cache's entries, finished or not.
func (c cache) files() []string { return must(filepath.Glob(filepath.Join(c.config.Dir, "*", "*"))) }

// A fault may answer a request in the registry's place, and then returns true.
type fault func(w http.ResponseWriter, r *http.Request) bool

// A faultyRegistry is an in-process registry that can be made to misbehave.
type faultyRegistry struct {
	*httptest.Server
	host  string
	fault atomic.Pointer[fault]

	mu   sync.Mutex
	gets []string
}

func newRegistry(t *testing.T) *faultyRegistry {
	t.Helper()
	reg := new(faultyRegistry)
	healthy := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	reg.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			reg.mu.Lock()
			reg.gets = append(reg.gets, r.URL.Path)
			reg.mu.Unlock()
		}
		if f := reg.fault.Load(); f == nil || !(*f)(w, r) {
			healthy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(reg.Close)
	reg.host = reg.Listener.Addr().String()
	return reg
}

func (reg *faultyRegistry) inject(f fault) { reg.fault.Store(&f) }

func (reg *faultyRegistry) heal() { reg.fault.Store(nil) }

// replace answers the requests whose path holds the given text.
func (reg *faultyRegistry) replace(inPath string, handler http.HandlerFunc) {
	reg.inject(func(w http.ResponseWriter, r *http.Request) bool {
		matches := strings.Contains(r.URL.Path, inPath)
		if matches {
			handler(w, r)
		}
		return matches
	})
}

// hold delays the requests for a blob until release is called.
func (reg *faultyRegistry) hold(blob v1.Hash) (release func()) {
	released := make(chan struct{})
	reg.inject(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, blob.Hex) {
			select {
			case <-released:
			case <-r.Context().Done():
			}
		}
		return false
	})
	return func() { close(released) }
}

func (reg *faultyRegistry) downloads(blob v1.Hash) int {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return strings.Count(strings.Join(reg.gets, " "), blob.Hex)
}

func (reg *faultyRegistry) requests() int {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return len(reg.gets)
}

func (reg *faultyRegistry) push(t *testing.T, repoTag string, artifact remote.Taggable) image.Request {
	t.Helper()
	ref := reg.host + "/" + repoTag
	check(t, remote.Push(must(name.NewTag(ref)), artifact))
	return image.Request{Ref: ref}
}
