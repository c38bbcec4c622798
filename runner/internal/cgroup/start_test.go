package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAProcessIsStartedInItsGroups(t *testing.T) {
	if _, err := Parent(); err != nil {
		t.Skip(err)
	}
	name := fmt.Sprintf("rekindle-test-%d", os.Getpid())
	var groups []Group
	for _, parent := range Parents() {
		g := parent.Child(name)
		must(t, os.MkdirAll(g.Dir, 0o755))
		defer func() { must(t, Remove(g.Dir)) }()
		groups = append(groups, g)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	memberships := func(process any) int {
		table, err := os.ReadFile(fmt.Sprintf("/proc/%v/cgroup", process))
		must(t, err)
		return strings.Count(string(table), "/"+name+"\n")
	}

	for _, how := range []string{"as the host allows", "without clone3"} {
		cat := exec.Command("cat")
		input, err := cat.StdinPipe()
		must(t, err)
		must(t, Start(cat, groups...))
		if got := memberships(cat.Process.Pid); got != len(groups) {
			t.Errorf("started %s, it is in %d of the groups %v", how, got, groups)
		}
		must(t, input.Close())
		must(t, cat.Wait())
		if Start(exec.Command("/no/such/program"), groups...) == nil {
			t.Error("a missing program started")
		}
		if memberships("thread-self") > 0 {
			t.Error("the caller is left in a group")
		}
		cloneTrial.passed = false
	}
}
