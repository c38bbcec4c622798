package mcp

import (
	"strings"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The other tests are in jobs/python/tests, where no runner can be made to crash.
func TestACrashShowsInStatusAndOutput(t *testing.T) {
	server := apitest.Start(t)
	c, err := client.New(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	tools, task := taskTools{c, new(sync.Map)}, taskArgs{Task: "a"}
	if _, err := tools.submit(t.Context(), []byte(`{"id": "a", "image": "alpine"}`)); err != nil {
		t.Fatal(err)
	}
	first := server.Claim(t, "a")
	first.Snapshot()
	first.Write(schemas.Stdout, "one")
	first.End(schemas.OutcomeLost, -1, "its runner died")
	second := server.Claim(t, "a")
	second.Repeat(3)
	second.Write(schemas.Stdout, "one")

	const status = "snapshots: 1\nattempt 1: lost, with 512 MiB\nattempt 2: running, with 512 MiB, from snapshot 1"
	if got, err := tools.status(t.Context(), task); !strings.HasSuffix(got, status) {
		t.Errorf("the status is %q, %v", got, err)
	}
	const output = "one\n[attempt 2 went back to a snapshot, so what follows may repeat the last 3 bytes]\none\n"
	if got, err := tools.output(t.Context(), outputArgs{taskArgs: task}); !strings.HasPrefix(got, output) {
		t.Errorf("the output is %q, %v", got, err)
	}
}
