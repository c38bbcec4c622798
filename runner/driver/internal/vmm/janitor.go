package vmm

import (
	"errors"
	"fmt"
	"os/exec"
	"syscall"
)

// janitorScript waits for its input to end, which only the runner's death does.
// A cgroup can be removed once the monitor, which dies too, has left it.
const janitorScript = `
read -r _
group=$(readlink "$1/` + cgroupLink + `")
for _ in $(seq 300); do
	if [ ! -d "$group" ] || rmdir "$group"; then exec rm -rf "$1"; fi
	sleep 0.1
done`

// StartJanitor has the cell removed as soon as this process dies, and not only
// at the next Sweep. The janitor is a shell, which costs a machine far less
// memory than a second copy of this program would.
func (c *Cell) StartJanitor() error {
	cmd := exec.Command("/bin/sh", "-c", janitorScript, "rekindle-janitor", c.Dir)
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_, err := cmd.StdinPipe() // cmd holds it open until Wait
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start a machine's janitor: %w", err)
	}
	c.janitor = cmd
	return nil
}

// dismissJanitor ends the janitor, if any, before it has done anything.
func (c *Cell) dismissJanitor() error {
	if c.janitor == nil {
		return nil
	}
	killErr := c.janitor.Process.Kill()
	err := c.janitor.Wait()
	if _, killed := errors.AsType[*exec.ExitError](err); killed {
		return nil
	}
	return errors.Join(killErr, err)
}
