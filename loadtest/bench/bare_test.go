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

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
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

var bareRAM = driver.Spec{VCPUs: 1, Memory: int64(memory)}.RAM()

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
	emulated := strings.Contains(d.exec(box, "cat", "/proc/cpuinfo"), "QEMU TCG")
	cmdline := strings.TrimSpace(d.exec(box, "cat", "/proc/cmdline"))
	d.remove(box)

	processor := []string{"-accel", "tcg,tb-size=64", "-cpu", "max,-erms,-fsrm,-la57,-svm"}
	if !emulated {
		processor = []string{"-accel", "kvm", "-cpu", "host"}
	}
	return &bare{d.b, slices.Concat(processor, []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-machine", "microvm,acpi=on,rtc=on,pit=off,pic=off,usb=off,pcie=off",
		"-m", fmt.Sprintf("%dM", bareRAM>>20),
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
	qmp     *os.File
	stop    func()
}

// boot returns once the init is up.
func (q *bare) boot(options ...string) *bareVM {
	m := q.start(options...)
	m.await()
	return m
}

// template boots a machine whose RAM is a file, and saves the rest of it.
// It returns the function that starts a clone, and runs one command there.
func (q *bare) template() (clone func() *bareVM) {
	dir := q.b.TempDir()
	ram := func(share string, more ...string) []string {
		file := fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=%s/ram,share=%s", bareRAM, dir, share)
		return append(more, "-machine", "memory-backend=ram", "-object", file)
	}
	original := q.boot(ram("on")...)
	original.migrate("migrate", "exec:cat >"+dir+"/draft && mv "+dir+"/draft "+dir+"/devices")
	original.stop()
	rig.Eventually(q.b, "the template is written", func() bool {
		_, err := os.Stat(dir + "/devices")
		return err == nil
	})
	return func() *bareVM {
		m := q.start(ram("off", "-incoming", "defer")...)
		m.migrate("migrate-incoming", "exec:cat "+dir+"/devices")
		m.run("/busybox echo up")
		return m
	}
}

func (q *bare) start(options ...string) *bareVM {
	qmp, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(q.b, err)
	ours, theirs := os.NewFile(uintptr(qmp[0]), "qmp"), os.NewFile(uintptr(qmp[1]), "qmp")
	cmd := exec.Command(qemu.Program, slices.Concat(q.args, options, []string{"-chardev", "socket,id=qmp,fd=3", "-mon", "chardev=qmp,mode=control"})...)
	cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = os.Stderr, []*os.File{theirs}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	keys, keysErr := cmd.StdinPipe()
	console, consoleErr := cmd.StdoutPipe()
	check(q.b, errors.Join(keysErr, consoleErr, cmd.Start(), theirs.Close()))
	m := &bareVM{b: q.b, pid: cmd.Process.Pid, keys: keys, console: bufio.NewScanner(console), qmp: ours}
	m.stop = sync.OnceFunc(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), ours.Close() }) // Wait reports the kill.
	q.b.Cleanup(m.stop)
	return m
}

// migrate saves or loads all but the RAM.
func (m *bareVM) migrate(command, uri string) {
	_, err := fmt.Fprintf(m.qmp, `{"execute": "qmp_capabilities"}
		{"execute": "migrate-set-capabilities", "arguments": {"capabilities": [
			{"capability": "events", "state": true}, {"capability": "x-ignore-shared", "state": true}]}}
		{"execute": %q, "arguments": {"uri": %q}}`, command, uri)
	check(m.b, err)
	replies := bufio.NewScanner(m.qmp)
	for replies.Scan() && !strings.Contains(replies.Text(), `"error"`) && !strings.Contains(replies.Text(), `"failed"`) {
		if strings.Contains(replies.Text(), `"completed"`) {
			return
		}
	}
	m.b.Fatalf("QEMU did not %s: %s", command, replies.Text())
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
