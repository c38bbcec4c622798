package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func TestAProcessBeginsInItsGroups(t *testing.T) {
	if _, err := Parent(); err != nil {
		t.Skip(err)
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	name := fmt.Sprintf("rekindle-test-%d", os.Getpid())
	var groups []Group
	for _, parent := range Parents() {
		g := parent.Child(name)
		must(os.MkdirAll(g.Dir, 0o755))
		defer func() { must(Remove(g.Dir)) }()
		groups = append(groups, g)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var table strings.Builder
	cat := exec.Command("cat", "/proc/self/cgroup")
	cat.Stdout = &table
	must(Start(cat, groups...))
	must(cat.Wait())
	if strings.Count(table.String(), "/"+name+"\n") != len(groups) {
		t.Errorf("want the groups %v, got:\n%s", groups, &table)
	}
	if err := Start(exec.Command("/no/such/program"), groups...); err == nil {
		t.Error("a missing program started")
	}
	own, err := os.ReadFile("/proc/thread-self/cgroup")
	if must(err); strings.Contains(string(own), name) {
		t.Errorf("the caller is left in a group:\n%s", own)
	}
}
