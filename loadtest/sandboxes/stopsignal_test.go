package sandboxes

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func TestTheImageSaysHowItsProgramIsStopped(t *testing.T) {
	t.Parallel()
	vmtest.NeedGVisor(t) // with no snapshots, a sleep stops the processes
	image := "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{StopSignal: "SIGQUIT"}, vmtest.BusyboxTar(t)))
	dev := rig.Dev(t, t.TempDir(), "--driver", "gvisor")
	const program = `for s in QUIT TERM; do trap "echo $s | tee -a $0; exit" $s; done; sleep 1000 & wait`

	dev.CLI(t, "sandbox", "create", "--id", "a", image, "sh", "-c", program, "service").OK(t)
	b := open(t, dev, "a")
	b.awaitSleeper("1000", true)
	b.sh(`{ trap 'echo TERM >other; exit' TERM; sleep 2000 & wait; } >/dev/null 2>&1 &`)
	b.awaitSleeper("2000", true)
	dev.CLI(t, "sandbox", "sleep", "a").OK(t)
	equal(t, b.sh("cat service other"), "QUIT\nTERM\n")

	dev.CLI(t, "run", "--id", "a", "--detach", image, "sh", "-c", `trap 'echo asked; exit' QUIT; echo ready; sleep 1000 & wait`).OK(t)
	logs := func() string { return dev.CLI(t, "logs", "a").OK(t) }
	rig.Eventually(t, "the task runs", func() bool { return logs() != "" })
	dev.CLI(t, "cancel", "a").OK(t)
	dev.CLI(t, "wait", "a")
	equal(t, logs(), "ready\nasked\n")
}
