package firecracker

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
group=$(readlink "$1/cgroup")
for _ in $(seq 300); do
	if [ ! -d "$group" ] || rmdir "$group"; then exec rm -rf "$1"; fi
	sleep 0.1
done`

// janitor removes the two things that the kernel does not when a runner is
// killed: a cell's empty folder and its empty cgroup. Should it be killed as
// well, the next runner sweeps them up. It is a shell because that costs a
// machine far less memory than a second copy of this program would.
type janitor struct{ cmd *exec.Cmd }

func startJanitor(cell string) (*janitor, error) {
	cmd := exec.Command("/bin/sh", "-c", janitorScript, "rekindle-janitor", cell)
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_, err := cmd.StdinPipe() // cmd holds it open until Wait
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the jail's janitor: %w", err)
	}
	return &janitor{cmd: cmd}, nil
}

// dismiss ends the janitor before it has done anything.
func (j *janitor) dismiss() error {
	killErr := j.cmd.Process.Kill()
	err := j.cmd.Wait()
	if _, ended := errors.AsType[*exec.ExitError](err); ended {
		return nil
	}
	return errors.Join(killErr, err)
}
