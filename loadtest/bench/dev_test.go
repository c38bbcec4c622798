package bench

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// memory is that of every task and sandbox, and ceiling a task's default max_memory.
const memory, ceiling = 128 * schemas.MiB, 512 * schemas.MiB

// dev is a `rekindle dev`, and an image that holds busybox and the probe.
type dev struct {
	*rig.Daemon
	b     *testing.B
	api   *client.Client
	nats  *nats.Conn
	image string
	probe string // on the host
}

func startDev(b *testing.B, flags ...string) *dev {
	return newDev(b, rig.Dev(b, b.TempDir(), append([]string{"--memory", "1TiB", "--max-vms", "1000"}, flags...)...))
}

func newDev(b *testing.B, daemon *rig.Daemon) *dev {
	d := &dev{Daemon: daemon, b: b, probe: filepath.Join(filepath.Dir(rig.Program(b)), "..", "lab", "probe")}
	program, err := os.ReadFile(d.probe)
	check(b, err)
	layer := imagetest.Tar(b, imagetest.Executable("probe", string(program)))
	d.image = "oci:" + imagetest.Layout(b, imagetest.Build(b, v1.Config{}, vmtest.BusyboxTar(b), layer))
	d.api = d.Client(b)
	d.nats, err = nats.Connect(d.NATSURL)
	check(b, err)
	b.Cleanup(d.nats.Close)
	return d
}

// warmUp returns once the image is cached, and the templates of a sandbox and of a task are built.
func (d *dev) warmUp() {
	idle := len(d.Descendants())
	for range 3 { // The first round leads to blank templates, and the next two to prepared ones.
		d.remove(d.create(schemas.Network{}))
		d.gaps(schemas.Task{Command: []string{"echo"}}, 1)
		calm := 0
		rig.Eventually(d.b, "no VM has run for a second", func() bool {
			if calm++; len(d.Descendants()) > idle {
				calm = 0
			}
			return calm > 20
		})
	}
}

func (d *dev) create(network schemas.Network) *client.Sandbox {
	box, err := d.api.CreateSandbox(d.b.Context(), schemas.SandboxSpec{
		Image: d.image, Memory: memory, Network: network, IdleTimeout: schemas.Duration(2 * time.Hour),
	})
	check(d.b, err)
	return d.api.Sandbox(box.ID)
}

// remove returns once the sandbox's VM is gone too.
func (d *dev) remove(box *client.Sandbox) {
	check(d.b, box.Remove(d.b.Context()))
	d.awaitNoVM()
}

func (d *dev) awaitNoVM() {
	rig.Eventually(d.b, "the runner is empty", func() bool {
		runners, err := d.api.Runners(d.b.Context())
		return err == nil && runners[0].VMs == 0
	})
}

// publish gives a task the usual settings, and returns the subscription to its output.
func (d *dev) publish(task *schemas.Task) *nats.Subscription {
	task.ID, task.Image, task.Memory = schemas.NewID(), d.image, max(task.Memory, memory)
	if task.MaxMemory == 0 {
		task.MaxMemory = ceiling
	}
	message, err := json.Marshal(task)
	check(d.b, err)
	output, err := d.nats.SubscribeSync(schemas.LogsSubject(task.ID))
	check(d.b, err)
	check(d.b, d.nats.Publish(schemas.SubmitSubject, message))
	return output
}

func (d *dev) next(output *nats.Subscription) *nats.Msg {
	message, err := output.NextMsg(rig.Timeout)
	check(d.b, err)
	return message
}

func (d *dev) exec(box *client.Sandbox, command ...string) string {
	result, err := box.Exec(d.b.Context(), schemas.Exec{Command: command})
	check(d.b, err)
	if result.ExitCode != 0 {
		d.b.Fatalf("%q: %+v", command, result)
	}
	return result.Stdout
}

// firstCommand times the creation of a sandbox and one command in it.
func (d *dev) firstCommand() float64 {
	var box *client.Sandbox
	defer func() { d.remove(box) }()
	return timed(func() {
		box = d.create(schemas.Network{})
		d.exec(box, "echo", "up")
	})
}

// idleMemory creates sandboxes, and returns what each adds to the PSS of the daemon and all below it.
func (d *dev) idleMemory(sandboxes int) float64 {
	before := pss(d.processes()...)
	for range sandboxes {
		d.exec(d.create(schemas.Network{}), "true")
	}
	time.Sleep(settling)
	return (pss(d.processes()...) - before) / float64(sandboxes)
}

func (d *dev) processes() []int { return append(slices.Collect(maps.Keys(d.Descendants())), d.PID()) }

// settling is how long guests get to hand back the memory that they have freed.
const settling = 10 * time.Second

// probed reads what the probe printed.
func probed(b *testing.B, output string) float64 {
	nanos, err := strconv.ParseInt(strings.TrimSpace(output), 10, 64)
	check(b, err)
	return millis(time.Duration(nanos))
}
