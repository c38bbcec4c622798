package cgroup

import "testing"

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
