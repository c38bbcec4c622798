package e2e

import (
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// planner gives up its VM once, for its child. Before that, a sibling's sleep keeps it.
const planner = `
	rekindle receive --timeout 0 never || echo "timed out with $?"
	rekindle wait stranger 2>&1 || true
	echo 'memory: 9TiB' | rekindle spawn big - 2>&1 || true
	(sleep 6; rekindle progress 1 1) &
	rekindle receive go | cat
	id=$(rekindle spawn 'a & b' - <<-END
		user: app
		command: mkdir -p out/deep; echo echo page >out/deep/run; chmod 555 out/deep/run out/deep; ln -s deep/run out/link; mkfifo out/pipe; rekindle result 7; exit 3
	END
	)
	ended=$(rekindle wait "$id" 2>&-) || echo "waited with $?"
	echo "$ended"
	rekindle fetch "$id" out got; rekindle fetch "$id" out/link .; got/link; ./link
	rekindle fetch "$id" nothing . 2>&1 || true
	rekindle sleep 0.1; echo slept`

func TestAShellScriptIsAWorkflowOnOneSlot(t *testing.T) {
	t.Parallel()
	dev := rig.Dev(t, t.TempDir(), "--max-vms", "1")
	dev.CLI(t, "run", "-d", "--id", "plan", "--user", "app", "--memory", "64MiB", busybox(t), "sh", "-ec", planner).OK(t)
	var s schemas.Status
	rig.Eventually(t, "the sibling has slept", func() bool {
		s = status(t, dev, "plan")
		return s.Progress != nil || s.State == schemas.StateWaiting || s.State.Final()
	})
	if s.Progress == nil {
		t.Fatalf("it is %s before its sibling is done: %s", s.State, dev.CLI(t, "logs", "plan").OK(t))
	}
	if _, err := dev.Client(t).Signal(rig.Context(t), "plan", "go", "approved"); err != nil {
		t.Fatal(err)
	}
	dev.CLI(t, "wait", "plan")
	rig.Contains(t, dev.CLI(t, "logs", "plan").OK(t),
		"timed out with 124\n", "is not a child of this task", "is more than its parent's", "\"approved\"\nwaited with 1\n",
		`"state":"failed","result":null,"message":"exited with code 3"}`+"\npage\npage\n", `has saved no "/workspace/nothing"`, "slept\n")
	if got := outcomes(status(t, dev, "plan")); !strings.HasSuffix(got, "suspended succeeded") {
		t.Errorf("its attempts ended as %q", got)
	}

	dev.CLI(t, "sandbox", "create", "--id", "box", busybox(t)).OK(t)
	rig.Contains(t, dev.CLI(t, "sandbox", "exec", "box", "rekindle", "sleep", "1").Stderr, "this is a sandbox")
}
