package data

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestCheckpointEveryResumesACrawler(t *testing.T) {
	if !large {
		t.Skip("Python is slow to emulate: run `make test-sizes`")
	}
	t.Parallel()
	var requests journal
	site := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.add(r.URL.Path) == 4 {
			<-r.Context().Done() // the crawler is killed inside this page's transaction
		}
		_, _ = io.WriteString(w, "page "+r.URL.Path) // the crawler's output shows a failure
	})
	var urls strings.Builder
	for _, page := range "abcdef" {
		fmt.Fprintf(&urls, "%s/%c\n", site, page)
	}
	sites := filepath.Join(t.TempDir(), "sites.csv")
	must(t, os.WriteFile(sites, []byte(urls.String()), 0o644))
	python := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Debian(t, imagetest.Standard...)))

	f := startFleet(t)
	runner := f.startRunner(t, "--local-images", python)
	f.runUnmodified(t, "crawl", "--file", "testdata/crawl.py", "--file", sites, "oci:"+python, "python3", "crawl.py")
	f.awaitSaved(t, "crawl", "/workspace/crawl.log", "/d\n")
	if f.read(t, "crawl", "/workspace/crawl.db-journal") == "" {
		t.Error("the checkpoint holds no open transaction")
	}
	killVM(t, runner)

	f.finish(t, "crawl", schemas.OutcomeLost, schemas.OutcomeSucceeded)
	requests.expect(t, "/a", "/b", "/c", "/d", "/d", "/e", "/f")
	if got, want := f.CLI(t, "logs", "crawl").OK(t), "ok\npage /a\npage /b\npage /c\npage /d\npage /e\npage /f\n"; got != want {
		t.Errorf("the crawler printed %q, want %q", got, want)
	}
}

func resumeDownload(t *testing.T, f *fleet, runner *rig.Daemon) {
	var ranges journal
	content := noise(mib)
	half := content[:len(content)/2]
	site := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if ranges.add(r.Header.Get("Range")) > 1 {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = w.Write(half) // the wait for a checkpoint shows a failure
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})

	f.runUnmodified(t, "fetch", busybox(t), "wget", "-c", site+"/data.bin")
	f.awaitSaved(t, "fetch", "/workspace/data.bin", string(half))
	killVM(t, runner)

	f.finish(t, "fetch", schemas.OutcomeLost, schemas.OutcomeSucceeded)
	ranges.expect(t, "", fmt.Sprintf("bytes=%d-", len(half)))
	if f.read(t, "fetch", "/workspace/data.bin") != string(content) {
		t.Error("the download differs from what was served")
	}
}

func (f *fleet) runUnmodified(t *testing.T, id string, args ...string) {
	t.Helper()
	f.CLI(t, append([]string{"run", "-d", "--id", id, "--checkpoint-every", "1s", "--network", hostOnly.Allow[0]}, args...)...).OK(t)
}

func killVM(t *testing.T, runner *rig.Daemon) {
	t.Helper()
	must(t, syscall.Kill(runner.OnlyMonitor(t), syscall.SIGKILL))
}

// journal is what a server was asked for.
type journal struct {
	mu    sync.Mutex
	asked []string
}

// add returns the request's number, from 1.
func (j *journal) add(request string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.asked = append(j.asked, request)
	return len(j.asked)
}

func (j *journal) expect(t *testing.T, want ...string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Equal(j.asked, want) {
		t.Errorf("the server was asked for %q, want %q", j.asked, want)
	}
}

// noise neither repeats nor compresses.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}
