package ledger_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func newSandbox() ledger.NewSandbox {
	spec := schemas.SandboxSpec{ID: "a", Image: "app", FromTask: "t", Start: true, Env: map[string]string{"A": "1"}}
	return ledger.NewSandbox{Spec: spec.WithDefaults(), Input: json.RawMessage(`{"n":1}`)}
}

// During a rolling upgrade, daemons of the last release read these fields where they are.
// Their runners cannot drain a VM that has no stop_grace_period.
func TestStoredFormOfASandbox(t *testing.T) {
	f := open(t)
	_, _, err := f.CreateSandbox(f.ctx, newSandbox())
	check(err)
	stored := must(jobstest.Client(f.redis).HGetAll(f.ctx, "rekindle:task:sandbox:a").Result())
	const vm = `{"id":"a","image":"app","env":{"A":"1"},"input":{"n":1},"vcpus":1,"disk":"8GiB","memory":"512MiB",` +
		`"stop_grace_period":"30s","owner":"default","queue":"default"}`
	if stored["spec"] != vm {
		t.Errorf("\n got %s\nwant %s", stored["spec"], vm)
	}
	const own = `"sandbox":{"from_task":"t","start":true,"max_memory":"512MiB","checkpoint_every":"5s","idle_timeout":"15m","on_idle":"sleep",`
	if !strings.Contains(stored["record"], own) {
		t.Errorf("the record %s lacks %s", stored["record"], own)
	}
}

func TestASandboxStoredWithATasksDefaultsIsTheSameSandbox(t *testing.T) {
	f := open(t)
	check(jobstest.Client(f.redis).HSet(f.ctx, "rekindle:task:sandbox:a", "rev", "1",
		"record", `{"id":"sandbox:a","incarnation":"i","owner":"default","queue":"default","state":"sleeping","memory":536870912,`+
			`"sandbox":{"from_task":"t","start":true,"idle_timeout":"15m","on_idle":"sleep"}}`,
		"spec", `{"id":"a","image":"app","env":{"A":"1"},"input":{"n":1},"vcpus":1,"disk":"8GiB","memory":"512MiB","max_memory":"2GiB",`+
			`"on_oom":"task","timeout":"24h","stop_grace_period":"30s","retries":3,"owner":"default","queue":"default"}`).Err())

	same := newSandbox()
	found, created, err := f.CreateSandbox(f.ctx, same)
	if err != nil || created {
		t.Fatalf("created is %t, error %v", created, err)
	}
	if got, want := string(must(json.Marshal(found.SandboxStatus().Spec))), string(must(json.Marshal(same.Spec))); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	for what, change := range map[string]func(*ledger.NewSandbox){
		"another VM":          func(n *ledger.NewSandbox) { n.Spec.VCPUs = 2 },
		"another idle policy": func(n *ledger.NewSandbox) { n.Spec.OnIdle = schemas.IdleDelete },
		"another input":       func(n *ledger.NewSandbox) { n.Input = nil },
	} {
		other := newSandbox()
		change(&other)
		_, _, err := f.CreateSandbox(f.ctx, other)
		wantErr(t, what, err, ledger.ErrConflict)
	}
}
