package sandboxes

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func testFork(t *testing.T, w *world, b box) {
	ctx := rig.Context(t)
	b.sh("echo before >/workspace/forked")
	waiting := b.start(schemas.Exec{
		Command:  []string{"sh", "-c", `n=42; read -r _; echo "$n $(hostname) $(cat /workspace/forked)"; head -c 16 /dev/urandom | md5sum`},
		Terminal: &schemas.Terminal{Rows: 24, Cols: 80},
	})
	ids := []string{"chat", "first", "Second"}
	for _, id := range ids[1:] {
		equal(t, w.CLI(t, "sandbox", "fork", "--id", id, "chat").OK(t), id+"\n")
	}
	open(t, w.Daemon, "first").sh("echo changed >/workspace/forked")
	if bases, _ := filepath.Glob(filepath.Join(w.dir, "runner", "forks", "*.memory")); len(bases) != 1 {
		t.Errorf("the forks do not share their memory: %q", bases)
	}

	random := map[string]bool{}
	for _, id := range ids {
		var shown strings.Builder
		_, err := open(t, w.Daemon, id).Attach(ctx, waiting, client.Streams{Stdin: strings.NewReader("\n"), Stdout: &shown})
		check(t, err)
		said, drawn, _ := strings.Cut(strings.TrimSpace(shown.String()), "\r\n")
		equal(t, said, "42 "+id+" "+map[bool]string{true: "changed", false: "before"}[id == "first"])
		random[drawn] = true
	}
	equal(t, len(random), len(ids))

	// A browser would lower the case of its id.
	address := open(t, w.Daemon, "Second").url(80).URL
	equal(t, address, strings.ToLower(address))
	w.visit(t, address, auth, asAlice).want(t, 502, "nothing in the sandbox listens")

	w.CLI(t, "sandbox", "rm", "first", "Second").OK(t)
	check(t, b.RemoveProcess(ctx, waiting))
	w.CLI(t, "sandbox", "sleep", "chat").OK(t)
	rig.Eventually(t, "their memory is freed", func() bool {
		bases, _ := filepath.Glob(filepath.Join(w.dir, "runner", "forks", "*")) // the pattern is valid
		return len(bases) == 0
	})
}

func testCommit(t *testing.T, w *world) {
	w.CLI(t, "image", "set", "plain", w.image).OK(t)
	w.CLI(t, "sandbox", "create", "--id", "builder", "-m", "64MiB", "named:plain").OK(t)
	b := open(t, w.Daemon, "builder")
	b.sh("mkdir /opt/tool -p; echo installed >/opt/tool/a; ln /opt/tool/a /opt/tool/b; chown 1000 /opt/tool/a; rm /bin/vi")
	equal(t, w.CLI(t, "sandbox", "commit", "builder", "tooled").OK(t), "named:tooled\n")
	b.sh("touch /.wh.bin")
	rig.Contains(t, w.CLI(t, "sandbox", "commit", "builder", "tooled").Stderr, `"/.wh.bin"`)
	w.CLI(t, "sandbox", "rm", "builder").OK(t)
	w.CLI(t, "image", "rm", "plain").OK(t)

	const look = "cat /opt/tool/b; stat -c '%u %h' /opt/tool/b; [ -e /bin/vi ] || echo gone"
	equal(t, w.CLI(t, "run", "--rm", "-m", "64MiB", "named:tooled", "sh", "-c", look).OK(t), "installed\n1000 2\ngone\n")
	rig.Contains(t, w.CLI(t, "image", "ls").OK(t), "tooled", "builder")
	call(t, w.Daemon, bobToken, "POST /v1/sandboxes", "image: named:tooled").want(t, 422, `no image named`)
	call(t, w.Daemon, bobToken, "GET /v1/images/tooled?owner=alice", "").want(t, 403)
	call(t, w.Daemon, bobToken, "DELETE /v1/images/tooled", "").want(t, 404)
	call(t, w.Daemon, aliceToken, "PUT /v1/images/a.b", "image: busybox").want(t, 422, "cannot name an image")
	call(t, w.Daemon, aliceToken, "PUT /v1/images/a", "{}").want(t, 422, "either image or sandbox")
}
