package deploy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/rekindle-vm/rekindle/"

// layers are the top folders. Each may import those before it, and rules narrow that.
// So the shipped programs hold nothing of deploy or loadtest.
var layers = []string{"schemas", "checkpoint", "guest", "jobs", "runner", "cmd", "deploy", "loadtest"}

// runnerLayers are the folders in runner. Each may import those before it.
// Test support, which brings in whatever it drives, stands where it can.
var runnerLayers = []string{
	"internal/cgroup", "internal/lease", "internal/lock", "internal/scratch", "internal/secrets", "internal/span",
	"driver/template", "driver/internal", "network", "driver/firecracker", "driver/qemu", "driver/gvisor", "driver/sim", "driver/choose", "driver/vmtest",
	"image", "vm", "driver/conformance", "internal/e2bapi", "internal/httpapi", "attempt", "task", "sandbox",
}

var rules = []struct {
	from   string
	never  []string
	except string
	reason string
}{
	{"schemas", []string{"net/http", "os/exec"}, "", "it is types and parsing, with no I/O"},
	{"checkpoint/object", []string{module + "checkpoint"}, "", "it is the lowest layer of storage"},
	{"checkpoint/pack", []string{module + "checkpoint"}, module + "checkpoint/object", "it stores blocks, and knows nothing of files"},
	{"checkpoint/snapshot", []string{module + "checkpoint/natsstore", module + "checkpoint/s3store"}, "", "drivers import it, and know no store"},
	{"guest", guestBans, module + "checkpoint/tree", "the guest is untrusted, and must boot fast"},
	{"cmd/rekindle-init", guestBans, module + "checkpoint/tree", "it is the guest"},
	{"cmd/rekindle-helper", guestBans, module + "checkpoint/tree", "it is the guest"},
	{"jobs", []string{module + "guest"}, "", "the control plane never talks to a guest"},
	{"jobs/client", []string{"github.com/nats-io", "github.com/redis"}, "", "users import it, and it needs HTTP alone"},
	{"cmd/rekindle", []string{module + "runner/driver/sim"}, "", "no task may run outside a real sandbox"},
	{"runner/vm", []string{module + "jobs"}, "", "a VM knows nothing of tasks, sandboxes or the stores"},
	{"runner/sandbox", []string{module + "runner/task"}, "", "what the two policies share belongs in runner/attempt"},
	{"loadtest", []string{module + "cmd"}, "", "it tests the programs as they are built"},
}

var guestBans = []string{module + "schemas", module + "checkpoint", "github.com/nats-io", "github.com/redis", "go.opentelemetry.io"}

func TestImportRules(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		deps := strings.Fields(line)
		pkg := strings.TrimPrefix(deps[0], module)
		if layer(pkg) < 0 || under(pkg, "runner") && runnerLayer(pkg) < 0 {
			t.Errorf("%s is in none of the layers", pkg)
		}
		for _, dep := range deps[1:] {
			if ours, ok := strings.CutPrefix(dep, module); ok && above(ours, pkg) {
				t.Errorf("%s depends on %s, from a layer above it", pkg, ours)
			}
			for _, rule := range rules {
				banned := slices.ContainsFunc(rule.never, func(ban string) bool { return under(dep, ban) })
				if under(pkg, rule.from) && banned && (rule.except == "" || !under(dep, rule.except)) {
					t.Errorf("%s depends on %s, but %s", pkg, dep, rule.reason)
				}
			}
		}
	}
}

func above(dep, pkg string) bool {
	if under(dep, "runner") && under(pkg, "runner") {
		return runnerLayer(dep) > runnerLayer(pkg)
	}
	return layer(dep) > layer(pkg)
}

// runnerLayer puts the drivers' interface at the bottom, and the runner itself on top.
func runnerLayer(pkg string) int {
	switch pkg {
	case "runner/driver":
		return 0
	case "runner":
		return len(runnerLayers)
	}
	return slices.IndexFunc(runnerLayers, func(folder string) bool { return under(pkg, "runner/"+folder) })
}

func layer(pkg string) int {
	return slices.IndexFunc(layers, func(top string) bool { return under(pkg, top) })
}

func under(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }
