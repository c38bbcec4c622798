package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cavaliergopher/cpio"

	"github.com/rekindle-vm/rekindle/jobs/jobstest/child"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
)

// trivialInit says that it is up, and then runs each line from the console.
const trivialInit = `#!/busybox sh
echo ready
while read -r line; do eval "$line" && echo ready || exit; done
`

var bareRAM = driver.Spec{VCPUs: 1, Memory: int64(memory)}.RAM()

// floor returns the function that restores a bare clone under the daemon's monitor, and runs one command
// there. That has nothing of Rekindle's but the kernel, its arguments and the size of RAM.
func floor(d *dev) (clone func() *bareVM) {
	driver, cmdline := d.guestKernel()
	if driver == "firecracker" {
		return firecrackerTemplate(d.b, cmdline)
	}
	return newBareQEMU(d, nil).template()
}

// guestKernel says which driver the daemon has, and what arguments that gives the kernel.
func (d *dev) guestKernel() (driver, cmdline string) {
	box := d.create(schemas.Network{})
	defer d.remove(box)
	status, err := box.Status(d.b.Context())
	check(d.b, err)
	return status.Driver, strings.TrimSpace(d.exec(box, "cat", "/proc/cmdline"))
}

func initramfs(b *testing.B, base []byte) string {
	path, err := driver.FindProgram("busybox")
	check(b, err)
	busybox, err := os.ReadFile(path)
	check(b, err)
	image := bytes.NewBuffer(base)
	archive := cpio.NewWriter(image)
	for name, content := range map[string][]byte{"busybox": busybox, "init": []byte(trivialInit)} {
		check(b, archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}))
		_, err := archive.Write(content)
		check(b, err)
	}
	path = filepath.Join(b.TempDir(), "initramfs")
	check(b, errors.Join(archive.Close(), os.WriteFile(path, image.Bytes(), 0o644)))
	return path
}

type bareVM struct {
	b       *testing.B
	pid     int
	keys    io.Writer
	console *bufio.Scanner
	stop    func()
}

// startBare starts a monitor whose console is its standard input and output.
func startBare(b *testing.B, cmd *exec.Cmd) *bareVM {
	cmd.Stderr = os.Stderr
	keys, keysErr := cmd.StdinPipe()
	console, consoleErr := cmd.StdoutPipe()
	exited, err := child.Start(cmd)
	check(b, errors.Join(keysErr, consoleErr, err))
	m := &bareVM{b: b, pid: cmd.Process.Pid, keys: keys, console: bufio.NewScanner(console)}
	m.stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), <-exited }) // It may have ended already.
	b.Cleanup(m.stop)
	return m
}

func (m *bareVM) run(script string) {
	_, err := fmt.Fprintln(m.keys, script)
	check(m.b, err)
	m.await()
}

func (m *bareVM) await() {
	defer time.AfterFunc(rig.Timeout, m.stop).Stop()
	var said []string
	for m.console.Scan() {
		if said = append(said, m.console.Text()); strings.TrimSpace(m.console.Text()) == "ready" {
			return
		}
	}
	m.b.Fatalf("the bare VM ended:\n%s", strings.Join(said, "\n"))
}
