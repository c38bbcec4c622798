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
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cavaliergopher/cpio"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/qemu"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// trivialInit says that it is up, and then runs each line from the console.
const trivialInit = `#!/busybox sh
echo ready
while read -r line; do eval "$line" && echo ready || exit; done
`

// bare is QEMU with nothing of Rekindle's but the kernel, its arguments and the size of RAM.
type bare struct {
	b    *testing.B
	args []string
}

// newBare copies the kernel's arguments from a guest of the daemon. Its initramfs
// starts with base, which may be nil.
func newBare(d *dev, base []byte, options ...string) *bare {
	box := d.create(schemas.Network{})
	status, err := box.Status(d.b.Context())
	check(d.b, err)
	if status.Driver != "qemu" {
		d.b.Skipf("the baseline is QEMU, and the driver is %s", status.Driver)
	}
	cmdline := strings.TrimSpace(d.exec(box, "cat", "/proc/cmdline"))
	d.remove(box)

	processor := []string{"-accel", "tcg,tb-size=64", "-cpu", "max,-erms,-fsrm,-la57,-svm"}
	if os.Getenv("REKINDLE_TEST_DRIVER") == "qemu-kvm" {
		processor = []string{"-accel", "kvm", "-cpu", "host"}
	}
	return &bare{d.b, slices.Concat(processor, []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-machine", "microvm,acpi=on,rtc=on,pit=off,pic=off,usb=off,pcie=off",
		"-m", fmt.Sprintf("%dM", driver.Spec{VCPUs: 1, Memory: int64(memory)}.RAM()>>20),
		"-bios", "qboot.rom", "-kernel", vmtest.Guest(d.b).Kernel, "-initrd", initramfs(d.b, base), "-append", cmdline,
	}, options)}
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

// boot returns once the init is up.
func (q *bare) boot() *bareVM {
	cmd := exec.Command(qemu.Program, q.args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	keys, keysErr := cmd.StdinPipe()
	console, consoleErr := cmd.StdoutPipe()
	check(q.b, errors.Join(keysErr, consoleErr, cmd.Start()))
	m := &bareVM{b: q.b, pid: cmd.Process.Pid, keys: keys, console: bufio.NewScanner(console)}
	m.stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // Wait reports the kill.
	q.b.Cleanup(m.stop)
	m.await()
	return m
}

func (m *bareVM) run(script string) {
	_, err := fmt.Fprintln(m.keys, script)
	check(m.b, err)
	m.await()
}

func (m *bareVM) await() {
	var said []string
	for m.console.Scan() {
		if said = append(said, m.console.Text()); strings.TrimSpace(m.console.Text()) == "ready" {
			return
		}
	}
	m.b.Fatalf("the bare VM ended:\n%s", strings.Join(said, "\n"))
}
