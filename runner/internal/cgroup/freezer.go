package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// freezeTimeout allows for a process that is waiting for a slow disk.
const freezeTimeout = time.Minute

// FreezerParent returns the group under which this process may make groups that
// can be frozen. Those are always of cgroup v2, which hosts with v1 controllers
// mount too: a process that v1 has frozen cannot be killed.
func FreezerParent() (Group, error) {
	if parent, err := Parent(); err != nil || parent.V2 {
		return parent, err
	}
	table, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	_, path, _ := strings.Cut(string(table), "\n0::") // v2's line is the last
	own := Group{Dir: filepath.Join(mount, "unified", strings.TrimSpace(path)), V2: true}
	if err := own.writable(); err != nil {
		return Group{}, fmt.Errorf("make groups under %s, where cgroup v2 must be mounted: %w", own.Dir, err)
	}
	return own, nil
}

// Freeze returns once no process of a v2 group runs. They cannot tell, as they
// could from SIGSTOP, and SIGKILL still ends them.
func (g Group) Freeze() error {
	if err := g.write("cgroup.freeze", "1"); err != nil {
		return err
	}
	for deadline := time.Now().Add(freezeTimeout); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if frozen, err := readCounter(filepath.Join(g.Dir, "cgroup.events"), "frozen"); err != nil || frozen == 1 {
			return err
		}
	}
	return fmt.Errorf("freeze cgroup %s: a thread is stuck in the kernel", g.Dir)
}

// Thaw undoes Freeze.
func (g Group) Thaw() error { return g.write("cgroup.freeze", "0") }
