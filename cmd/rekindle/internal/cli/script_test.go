package cli

import (
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "rekindle", SilenceErrors: true}
	root.AddCommand(append(Commands(), SandboxCommand(), SecretCommand(), ScheduleCommand(), WebhookCommand())...)
	AddHelp(root)
	return root
}

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"rekindle": func() {
		err := newRoot().Execute()
		if err != nil && !errors.As(err, new(ExitError)) {
			fmt.Fprintln(os.Stderr, "rekindle:", err)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "[exit %d]\n", ExitCode(err)) // a script can see only that it failed
		}
		os.Exit(ExitCode(err))
	}})
}

// TestScripts runs the real commands against a real server, while each script plays the runner.
func TestScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			w := &world{t: t, server: apitest.Start(t), attempts: map[string]*apitest.Attempt{}}
			testscript.Run(t, testscript.Params{
				Files: []string{script}, Setup: w.setup,
				Cmds: map[string]func(*testscript.TestScript, bool, []string){"task": w.task, "await": await, "runner": w.runner},
			})
		})
	}
}

type world struct {
	t        *testing.T
	server   *apitest.Server
	attempts map[string]*apitest.Attempt
}

func (w *world) setup(env *testscript.Env) error {
	guarded := httptest.NewUnstartedServer(api.New(w.server.Service, api.Config{Tokens: apitest.Tokens(w.t)}))
	guarded.Config.ErrorLog = log.New(w.t.Output(), "", 0)
	guarded.StartTLS()
	w.t.Cleanup(guarded.Close)
	closed := httptest.NewServer(nil)
	closed.Close()

	env.Setenv("GORACE", "atexit_sleep_ms=0")
	env.Setenv("REKINDLE_URL", w.server.URL)
	env.Setenv("TLS_URL", guarded.URL)
	env.Setenv("CLOSED_URL", closed.URL)
	env.Setenv("ALICE", apitest.AliceToken)
	return os.WriteFile(filepath.Join(env.WorkDir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: guarded.Certificate().Raw}), 0o600)
}

// task is "task ID VERB ARG...", where arguments may hold Go's escapes.
func (w *world) task(ts *testscript.TestScript, _ bool, args []string) {
	id, verb, args := args[0], args[1], args[2:]
	for i, arg := range args {
		if plain, err := strconv.Unquote(`"` + arg + `"`); err == nil {
			args[i] = plain
		}
	}
	number := func(i int) int {
		n, err := strconv.Atoi(args[i])
		ts.Check(err)
		return n
	}
	switch attempt := w.attempts[id]; verb {
	case "start":
		w.attempts[id] = w.server.Claim(ts, id)
	case schemas.Stdout, schemas.Stderr:
		attempt.Write(verb, args[0])
	case "lose":
		attempt.Lose(int64(number(0)))
	case "grow":
		attempt.Grow(schemas.Size(number(0)) * schemas.MiB)
	case "snapshot":
		attempt.Snapshot()
	case "fallback":
		attempt.FallBack(args[0])
	case "repeat":
		attempt.Repeat(int64(number(0)))
	case "progress":
		attempt.Progress(int64(number(0)), int64(number(1)), args[2])
	case "explain":
		attempt.SetMessage(args[0])
	case "warn":
		attempt.Warn(args[0])
	case "cancelling":
		jobstest.Eventually(w.t, id+" is asked to stop", func() bool {
			task, err := w.server.Backend.Ledger.Get(w.t.Context(), id)
			return err == nil && task.CancelRequested
		})
	case "save":
		attempt.Checkpoint("", savedFiles(args)...)
	case "succeed":
		attempt.Succeed(strings.Join(args, ""))
	default:
		attempt.End(schemas.Outcome(verb), number(0), args[1])
	}
}

// savedFiles takes PATH=CONTENT, PATH->LINK and PATH=>HARDLINK. A bare PATH is a pipe.
func savedFiles(specs []string) (files []apitest.File) {
	for _, spec := range specs {
		f := apitest.File{Path: spec, Kind: tree.FIFO}
		if path, target, ok := strings.Cut(spec, "->"); ok {
			f = apitest.File{Path: path, Kind: tree.Symlink, Target: target}
		} else if path, target, ok := strings.Cut(spec, "=>"); ok {
			f = apitest.File{Path: path, Kind: tree.HardLink, Target: target}
		} else if path, content, ok := strings.Cut(spec, "="); ok {
			f = apitest.File{Path: path, Content: content, Mode: 0o4755}
		}
		files = append(files, f)
	}
	return files
}

// runner is "runner NAME KIND REASON": it reports a live one, with a kind of snapshots or a reason to have none.
func (w *world) runner(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(w.server.Backend.Ledger.ReportRunner(w.t.Context(), schemas.Runner{
		Name: args[0], Driver: "qemu", Queues: []string{"default"}, MemoryBytes: 4 << 30, FreeMemoryBytes: 1536 << 20, MaxVMs: 8, VMs: 2, SeenAt: time.Now(),
		SnapshotKind: args[1], NoSnapshots: args[2],
	}, time.Hour))
}

// await is "await REGEXP FILE": it waits for a background command to write a match.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(jobstest.Timeout); ; time.Sleep(10 * time.Millisecond) {
		data, err := os.ReadFile(ts.MkAbs(args[1]))
		if pattern.Match(data) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("%s never matched %s: %q, %v", args[1], pattern, data, err)
		}
	}
}
