package sandboxes

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// TestOneSandbox does all that it can in one VM, which is called chat, and the rest on the same daemon.
func TestOneSandbox(t *testing.T) {
	t.Parallel()
	secrets := t.TempDir()
	check(t, os.WriteFile(filepath.Join(secrets, "KEY"), []byte("hunter2-hunter2"), 0o600))
	w := newWorld(t, "--secrets-dir", secrets)
	equal(t, w.CLI(t, "sandbox", "create", "--id", "chat", "-m", "64MiB", "--cpus", "2", "-e", "GREETING=hello", "--secret", "KEY",
		"--network", "none", "--tag", "user=42", w.image, "false").OK(t), "chat\n")

	for _, test := range []struct {
		name string
		run  func(*testing.T, *world, box)
	}{
		{"Exec", testExec}, {"OutOfMemory", testOutOfMemory}, {"LeavingKills", testLeavingKills}, {"Limits", testLimits}, {"Daemons", testDaemons},
		{"Streaming", testStreaming}, {"Reconnecting", testReconnecting}, {"LateReader", testLateReader},
		{"Terminal", testTerminal}, {"Interrupt", testInterrupt},
		{"Files", testFiles}, {"LargeFile", testLargeFile}, {"Forward", testForward},
		{"Ports", testPorts}, {"Fork", testFork},
		{"MCPMasksSecrets", testMCPMasksSecrets}, {"MCPStops", testMCPStops},
		{"Owners", testOwners}, {"Commands", testCommands}, {"Removal", testRemoval},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, w, open(t, w.Daemon, "chat")) })
	}
	t.Run("FromTask", func(t *testing.T) { testFromTask(t, w) })
	t.Run("Commit", func(t *testing.T) { testCommit(t, w) })
	t.Run("Examples", func(t *testing.T) { testExamples(t, w) })
	w.Stop(t)
	if left, _ := filepath.Glob(filepath.Join(w.dir, "vms", "vm-*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// testOwners tries every sandbox route that the server describes.
func testOwners(t *testing.T, w *world, b box) {
	var description struct{ Paths map[string]map[string]any }
	check(t, json.Unmarshal([]byte(call(t, w.Daemon, bobToken, "GET /openapi.json", "").body), &description))
	b.sh("echo private > /workspace/hers")
	process := b.start(shell("sleep 600"))
	fill := strings.NewReplacer("{id}", "chat", "{process}", process, "{port}", "80", "{path}", "workspace/hers")
	tried := 0
	for path, methods := range description.Paths {
		for method := range methods {
			if route := strings.ToUpper(method) + " " + fill.Replace(path); strings.Contains(route, "/v1/sandboxes/chat") {
				call(t, w.Daemon, bobToken, route, `{}`).want(t, 404, `no such sandbox`)
				call(t, w.Daemon, "", route, "").want(t, 401)
				tried++
			}
		}
	}
	equal(t, tried, 20)
	call(t, w.Daemon, bobToken, "PUT /v1/images/stolen", "sandbox: chat").want(t, 404, "no such sandbox")
	call(t, w.Daemon, bobToken, "GET /v1/sandboxes?tag=user=42", "").want(t, 200, `"sandboxes":[]`)
	call(t, w.Daemon, bobToken, "GET /v1/sandboxes?owner=alice", "").want(t, 403)
	call(t, w.Daemon, bobToken, "POST /v1/sandboxes", "{image: alpine, owner: alice}").want(t, 403)

	// Even with the very same spec, her sandbox is not the answer to his request.
	status, err := b.Status(rig.Context(t))
	check(t, err)
	status.Spec.Owner = ""
	spec, err := json.Marshal(status.Spec)
	check(t, err)
	call(t, w.Daemon, bobToken, "POST /v1/sandboxes", string(spec)).want(t, 409)
	call(t, w.Daemon, aliceToken, "POST /v1/sandboxes", string(spec)).want(t, 200, `"user":"42"`)
	equal(t, b.sh("cat /workspace/hers"), "private\n")
	check(t, b.RemoveProcess(rig.Context(t), process))
}

func testCommands(t *testing.T, w *world, _ box) {
	// The scripts are parallel subtests, which this one outlasts.
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", filepath.Dir(rig.Program(t))+":"+env.Getenv("PATH"))
		env.Setenv("REKINDLE_URL", w.URL)
		env.Setenv("REKINDLE_TOKEN", w.Token)
		env.Setenv("IMAGE", w.image)
		return nil
	}})
}

func testRemoval(t *testing.T, w *world, b box) {
	waiting := make(chan answer)
	go func() { waiting <- call(t, w.Daemon, aliceToken, "POST /v1/sandboxes/chat/exec", "command: sleep 605") }()
	b.awaitSleeper("605", true)
	equal(t, w.CLI(t, "sandbox", "rm", "chat").OK(t), "chat\n")
	(<-waiting).want(t, 409, "removed during the call")
	call(t, w.Daemon, aliceToken, "GET /v1/sandboxes/chat", "").want(t, 404)
}

// A failed task's files are opened, in a sandbox that is deleted once it is idle.
func testFromTask(t *testing.T, w *world) {
	equal(t, w.CLI(t, "run", "--id", "failed", "-m", "64MiB", "-u", "app", "-e", "STEP=7", w.image, "sh", "-c", "echo evidence > log; exit 1").Code, 1)
	call(t, w.Daemon, bobToken, "POST /v1/sandboxes", "from_task: failed").want(t, 404, "failed")

	id := strings.TrimSpace(w.CLI(t, "sandbox", "create", "--from-task", "failed", "--idle-timeout", "3s", "--on-idle", "delete").OK(t))
	equal(t, open(t, w.Daemon, id).sh("cat log; echo $STEP; id -u; echo changed > log"), "evidence\n7\n1000\n")
	rig.Eventually(t, "it is deleted", func() bool {
		return call(t, w.Daemon, aliceToken, "GET /v1/sandboxes/"+id, "").status == 404
	})
	w.AwaitNoVM(t)
	equal(t, w.CLI(t, "cp", "failed:log", "-").OK(t), "evidence\n")
}

func testExamples(t *testing.T, w *world) {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "../../jobs/client/examples/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	rig.Capture(t, build).OK(t)
	for name, want := range map[string]string{
		"task":    "queued\nstarted\ncheckpoint\ncheckpoint\ncheckpoint\nsucceeded\n1 squared is 1\n2 squared is 4\n3 squared is 9\n",
		"sandbox": "exit code 0: 42\napple\npear\n",
	} {
		example := w.Command(t, "-image", w.image)
		example.Path = filepath.Join(dir, name)
		equal(t, rig.Capture(t, example).OK(t), want)
	}
}
