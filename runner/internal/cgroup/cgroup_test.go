package cgroup

import (
	"math"
	"os"
	"testing"
)

func TestParse(t *testing.T) {
	for table, want := range map[string]Group{
		"0::/system.slice/rekindle.service\n":       {Dir: "/sys/fs/cgroup/system.slice/rekindle.service", V2: true},
		"0::/\n":                                    {Dir: "/sys/fs/cgroup", V2: true},
		"5:cpu,cpuacct:/a\n4:memory:/b:c\n0::/d\n":  {Dir: "/sys/fs/cgroup/memory/b:c"},
		"0::/d\n2:name=systemd:/e\n1:memory,io:/\n": {Dir: "/sys/fs/cgroup/memory"},
		"1:cpu:/\n":                                 {},
	} {
		if got, err := parse(table); got != want || (err != nil) != (want == Group{}) {
			t.Errorf("parse(%q) = %+v, %v; want %+v", table, got, err, want)
		}
	}
}

func TestUnlimited(t *testing.T) {
	for _, c := range []struct {
		files map[string]string
		want  bool
	}{
		{map[string]string{"memory.max": "max\n", "memory.high": "max\n"}, true},
		{map[string]string{"memory.max": "max\n", "memory.high": "max\n", "cpu.max": "max 100000\n"}, true},
		{map[string]string{"memory.max": "max\n", "memory.high": "max\n", "cpu.max": "50000 100000\n"}, false},
		{map[string]string{"memory.max": "1048576\n", "memory.high": "max\n"}, false},
		{nil, false},
	} {
		g := Group{Dir: t.TempDir(), V2: true}
		for file, value := range c.files {
			if err := g.write(file, value); err != nil {
				t.Fatal(err)
			}
		}
		if got := g.unlimited(); got != c.want {
			t.Errorf("with %q: got %v", c.files, got)
		}
	}
}

func TestLimitIsTheLowestAbove(t *testing.T) {
	pod := Group{Dir: t.TempDir(), V2: true}
	container := pod.Child("container")
	leaf := container.Child(runnerLeaf)
	if err := os.MkdirAll(leaf.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		group Group
		limit string
		want  int64
	}{
		{leaf, "max\n", math.MaxInt64},
		{container, "8192\n", 8192},
		{pod, "16384\n", 8192},
		{pod, "4096\n", 4096},
	} {
		if err := step.group.write("memory.max", step.limit); err != nil {
			t.Fatal(err)
		}
		if got := leaf.Limit(); got != step.want {
			t.Errorf("with %q on %s: got %d, want %d", step.limit, step.group.Dir, got, step.want)
		}
	}
}

func TestMayMove(t *testing.T) {
	g, self, wrapper := Group{Dir: t.TempDir(), V2: true}, os.Getpid(), os.Getppid()
	if !g.mayMove([]int{self}) {
		t.Error("a process may not move itself")
	}
	if !g.mayMove([]int{1, wrapper, self}) {
		t.Error("a container's init keeps its group from being divided")
	}
	if wrapper > 1 && g.mayMove([]int{wrapper, self}) {
		t.Error("the processes of a login may be moved")
	}
}
