package runner_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// limitedRegistry refuses the first request for each repository's manifest. A
// repository is named for the seconds of its Retry-After.
type limitedRegistry struct {
	host string

	mu    sync.Mutex
	asked map[string][]time.Time
}

func startLimitedRegistry(t *testing.T, repos ...string) *limitedRegistry {
	reg := &limitedRegistry{asked: map[string][]time.Time{}}
	healthy := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	mux := http.NewServeMux()
	mux.Handle("/", healthy)
	mux.HandleFunc("GET /v2/{repo}/manifests/{tag}", func(w http.ResponseWriter, r *http.Request) {
		reg.mu.Lock()
		defer reg.mu.Unlock()
		repo := r.PathValue("repo")
		if r.Method == http.MethodGet {
			if reg.asked[repo] = append(reg.asked[repo], time.Now()); len(reg.asked[repo]) == 1 {
				w.Header().Set("Retry-After", strings.TrimPrefix(repo, "wait-"))
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		healthy.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	reg.host = server.Listener.Addr().String()
	img := imagetest.Build(t, v1.Config{Cmd: []string{"program"}}, imagetest.Tar(t, imagetest.Dir("etc")))
	for _, repo := range repos {
		check(remote.Write(must(name.NewTag(reg.host+"/"+repo)), img))
	}
	return reg
}

func (reg *limitedRegistry) requests(repo string) []time.Time {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.asked[repo]
}

func TestARateLimitIsWaitedOut(t *testing.T) {
	f := newFleet(t, options{})
	reg := startLimitedRegistry(t, "wait-1", "wait-2", "wait-3600")
	drain := f.runner(runner.Config{MaxVMs: 2, AllowNet: []string{reg.host}})
	submit := func(id, repo string) {
		_, _, err := f.Submit(f.ctx, schemas.Task{ID: id, Owner: id, Image: reg.host + "/" + repo, Retries: new(0)}, "")
		check(err)
	}
	for i := range 4 { // more than the runner has room for
		submit(fmt.Sprint("long-", i), "wait-3600")
		submit(fmt.Sprint("short-", i), "wait-2")
	}
	for i := range 4 {
		jobstest.Eventually(t, "a short wait is over", func() bool { return must(f.Status(f.ctx, fmt.Sprint("short-", i))).State == "succeeded" })
		jobstest.Eventually(t, "a long wait is explained", func() bool {
			message := must(f.Status(f.ctx, fmt.Sprint("long-", i))).Message
			return strings.Contains(message, "429 Too Many Requests") && strings.Contains(message, "next attempt in 5")
		})
	}
	if asked := reg.requests("wait-2"); len(asked) != 2 || asked[1].Sub(asked[0]) < 2*time.Second {
		t.Errorf("the registry was asked at %v, want twice, 2s apart", asked)
	}

	_, _, err := f.CreateSandbox(f.ctx, schemas.SandboxSpec{Image: reg.host + "/wait-3600"})
	if !errors.Is(err, jobs.ErrUnavailable) || !strings.Contains(err.Error(), "429 Too Many Requests") {
		t.Errorf("a sandbox that would have to wait an hour: %v", err)
	}
	if _, _, err := f.CreateSandbox(f.ctx, schemas.SandboxSpec{Image: reg.host + "/wait-1"}); err != nil {
		t.Errorf("a sandbox that has to wait a second: %v", err)
	}
	if asked := reg.requests("wait-3600"); len(asked) != 1 {
		t.Errorf("the registry was asked at %v, want once", asked)
	}

	must(f.Cancel(f.ctx, "long-0"))
	f.expect("long-0", "cancelled", "setup")
	drain()
}

func TestASecondRunnerCopiesAnImageThatTheFirstHasConverted(t *testing.T) {
	f := newFleet(t, options{})
	img := imagetest.Build(t, v1.Config{Cmd: []string{"program"}}, imagetest.Tar(t, imagetest.File("large", strings.Repeat("x", 16<<20))))
	layer := must(img.Manifest()).Layers[0].Digest.String()
	var downloads atomic.Int32
	healthy := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, layer) {
			downloads.Add(1)
		}
		healthy.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	check(remote.Write(must(name.NewTag(host+"/large")), img))

	var disks [][]byte
	for _, c := range []struct {
		runner, key string
		downloads   int32
	}{{"first", "key", 1}, {"second", "key", 1}, {"stranger", "another key", 2}} {
		dir := t.TempDir()
		f.runner(runner.Config{Name: c.runner, Queues: []string{c.runner}, Dir: dir, Key: object.Key(c.key), AllowNet: []string{host}})
		_, _, err := f.Submit(f.ctx, schemas.Task{ID: c.runner, Queue: c.runner, Image: host + "/large"}, "")
		check(err)
		if f.expect(c.runner, "succeeded", "succeeded"); downloads.Load() != c.downloads {
			t.Errorf("after the %s runner, the layer was downloaded %d times, want %d", c.runner, downloads.Load(), c.downloads)
		}
		disks = append(disks, must(os.ReadFile(must(filepath.Glob(filepath.Join(dir, "images", "v1", "*", "disk.ext4")))[0])))
	}
	if !bytes.Equal(disks[0], disks[1]) {
		t.Error("the copy differs")
	}
}
