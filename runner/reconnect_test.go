package runner_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestABrokenControlConnectionCostsATaskNothing(t *testing.T) {
	const steps = 20
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	content := func(step int) []byte { return bytes.Repeat([]byte{byte(step)}, 1<<20) }
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		random := rand.New(rand.NewPCG(1, 1))
		for step := range steps {
			// The cut lands before the scan of the files, in it, or after it.
			time.AfterFunc(time.Duration(random.IntN(4000))*time.Microsecond, g.Disconnect)
			g.WriteFile("data", content(step))
			_, _ = fmt.Fprintln(g.Stdout, step, g.Checkpoint(fmt.Append(nil, step)))
		}
		g.WriteFile("last", content(steps))
		g.Disconnect()
		return 0
	})

	status := f.expect("a", "succeeded", "succeeded")
	var want strings.Builder
	for step := range steps {
		fmt.Fprintln(&want, step, nil)
	}
	if got := f.output("a"); got != want.String() || status.Checkpoint.Seq != steps {
		t.Errorf("it made %d checkpoints, and printed %q", status.Checkpoint.Seq, got)
	}
	if f.file("a", "/workspace/data") != string(content(steps-1)) || f.file("a", "/workspace/last") != string(content(steps)) {
		t.Error("its saved files are not its last")
	}
}
