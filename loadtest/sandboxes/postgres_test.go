package sandboxes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// postgresImage is Debian with a conda environment, which works only at the path that it was made for.
func postgresImage(t *testing.T, prefix string) string {
	layer, err := exec.Command("tar", "--create", "--directory", "/", "--exclude", "*.a", "--exclude", "include", prefix[1:]).Output()
	check(t, err)
	return "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{
		User: "nobody", Env: []string{"PATH=" + prefix + "/bin:/usr/bin:/bin", "PGDATA=/workspace/data", "TZ=UTC"},
		Cmd: []string{"sh", "-c", "[ -d data ] || initdb --no-sync --username postgres --auth trust; exec postgres"},
	}, imagetest.Debian(t, imagetest.Standard...), layer)) // the Debian that other tests have cached
}

// awaitLog follows the service's log until a line says that it is ready.
func awaitLog(t *testing.T, b box, ready string) {
	log, w := io.Pipe()
	ctx, detach := context.WithCancel(t.Context())
	defer detach()
	go func() {
		exit, err := b.Attach(ctx, "service", client.Streams{Stdout: w, Stderr: w})
		w.CloseWithError(cmp.Or(err, fmt.Errorf("the service has ended: %+v", exit)))
	}()
	lines := bufio.NewScanner(log)
	for lines.Scan() && !strings.Contains(lines.Text(), ready) {
		t.Log(lines.Text())
	}
	check(t, errors.Join(lines.Err(), log.Close()))
}

func TestPsqlOnTheHostTalksToPgvectorInASandbox(t *testing.T) {
	prefix := os.Getenv("REKINDLE_TEST_POSTGRES")
	if !large || prefix == "" {
		t.Skip("PostgreSQL takes minutes to install and to emulate: run `make test-sandboxes-large`")
	}
	dev := rig.Dev(t, t.TempDir())
	dev.CLI(t, "sandbox", "create", "--id", "db", "--start", "--idle-timeout", "15s", "--network", "none", postgresImage(t, prefix)).OK(t)
	db := open(t, dev, "db")
	awaitLog(t, db, "ready to accept connections")
	host, port, err := net.SplitHostPort(forward(t, dev, "db", "5432"))
	check(t, err)
	psql := func(sql string) rig.Result {
		return rig.Capture(t, exec.CommandContext(rig.Context(t), filepath.Join(prefix, "bin", "psql"),
			"--host", host, "--port", port, "--username", "postgres", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--command", sql))
	}
	nearest := func() {
		t.Helper()
		equal(t, psql("SELECT name FROM things ORDER BY place <-> '[0, 0.9, 0.2]' LIMIT 1").OK(t), "pear\n")
	}

	psql(`CREATE EXTENSION vector;
		CREATE TABLE things (name text, place vector(3));
		INSERT INTO things VALUES ('apple', '[1, 0, 0]'), ('pear', '[0, 1, 0]'), ('plum', '[0, 0, 1]');
		CREATE INDEX ON things USING hnsw (place vector_l2_ops)`).OK(t)
	nearest()
	started := psql("SELECT pg_postmaster_start_time()").OK(t)
	db.await(schemas.SandboxSleeping)
	equal(t, psql("SELECT pg_postmaster_start_time()").OK(t), started) // a connection wakes it
	nearest()
	t.Log(psql("SELECT version(), extversion FROM pg_extension WHERE extname = 'vector'").OK(t))
}
