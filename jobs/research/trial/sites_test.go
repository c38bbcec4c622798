package trial

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newJob(t *testing.T) *Job {
	t.Helper()
	job, err := NewJob("oci:/research")
	check(t, err)
	t.Cleanup(func() { check(t, job.Close()) })
	return job
}

// readSites runs the workload in this process, against a task API that takes anything.
func readSites(t *testing.T, urls []string) (report research.Report) {
	t.Helper()
	dir := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, "api.sock"))
	check(t, err)
	api := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}}
	api.Start()
	defer api.Close()
	check(t, research.Run(t.Context(), research.Config{URLs: urls, RunDir: dir, Workspace: dir, Attempt: 1, Log: io.Discard}))
	data, err := os.ReadFile(filepath.Join(dir, research.JSONReport))
	check(t, err)
	check(t, json.Unmarshal(data, &report))
	return report
}

func TestWorkloadFindsWhatTheSitesServe(t *testing.T) {
	job, run := newJob(t), goodRecord(bystanders[0])
	run.report = readSites(t, job.sites.urls("127.0.0.1", run.reader))
	run.served = job.sites.served("127.0.0.1", run.reader)
	check(t, run.check())
}

func TestGrowerMeetsHugePages(t *testing.T) {
	site := newJob(t).sites[2]
	page := readSites(t, []string{site.url("127.0.0.1", grower)}).Pages[0]
	if schemas.Size(page.Bytes) < hugePage || page.Words != site.article.words() {
		t.Errorf("got %+v", page)
	}
}

func TestTasksAreValid(t *testing.T) {
	job := newJob(t)
	job.Crash = &Crash{Queue: "crash", SnapshotEvery: time.Second}
	for _, task := range job.Tasks() {
		check(t, task.ValidateSubmitted())
	}
	example, err := os.ReadFile("../task.yaml")
	check(t, err)
	_, err = schemas.ParseTasks(example)
	check(t, err)
}

func TestPlainDisplay(t *testing.T) {
	var out bytes.Buffer
	row := newDisplay(&out).add("grower")
	show(row, schemas.Event{Type: schemas.EventProgress, Done: new(int64(5))})
	show(row, schemas.Event{Type: schemas.EventCheckpoint, Checkpoint: 5})
	show(row, schemas.Event{Type: schemas.EventGrew, MemoryBytes: 256 << 20})
	want := []string{"grower     5/30  grows to 256 MiB", ""}
	if got := out.String(); got != strings.Join(want, "\n") {
		t.Errorf("got %q", got)
	}
}
