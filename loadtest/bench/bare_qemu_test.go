package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/qemu"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
)

type bareQEMU struct {
	b    *testing.B
	args []string
}

// useQEMU has a benchmark whose baseline is QEMU take that, on a host whose best driver is another.
func useQEMU(b *testing.B) {
	if !strings.HasPrefix(os.Getenv("REKINDLE_TEST_DRIVER"), "qemu") {
		b.Setenv("REKINDLE_TEST_DRIVER", "qemu")
	}
}

// newBareQEMU has an initramfs that starts with base, which may be nil.
func newBareQEMU(d *dev, base []byte, options ...string) *bareQEMU {
	driver, cmdline := d.guestKernel()
	if driver != "qemu" {
		d.b.Skipf("the baseline is QEMU, and the driver is %s", driver)
	}
	processor := []string{"-accel", "kvm", "-cpu", "host"}
	if strings.Contains(cmdline, "tsc_early_khz") { // which only emulation needs
		processor = []string{"-accel", "tcg,tb-size=64", "-cpu", "max,-erms,-fsrm,-la57,-svm"}
	}
	return &bareQEMU{d.b, slices.Concat(processor, []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-machine", "microvm,acpi=on,rtc=on,pit=off,pic=off,usb=off,pcie=off",
		"-m", fmt.Sprintf("%dM", bareRAM>>20),
		"-bios", "qboot.rom", "-kernel", vmtest.Guest(d.b).Kernel, "-initrd", initramfs(d.b, base), "-append", cmdline,
	}, options)}
}

// boot returns once the init is up.
func (q *bareQEMU) boot() *bareVM {
	m, _ := q.start()
	m.await()
	return m
}

// template boots a machine whose RAM is a file, and saves the rest of it.
func (q *bareQEMU) template() (clone func() *bareVM) {
	dir := q.b.TempDir()
	ram := func(share string, more ...string) []string {
		file := fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=%s/ram,share=%s", bareRAM, dir, share)
		return append(more, "-machine", "memory-backend=ram", "-object", file)
	}
	original, qmp := q.start(ram("on")...)
	original.await()
	q.migrate(qmp, "migrate", "exec:cat >"+dir+"/draft && mv "+dir+"/draft "+dir+"/devices")
	rig.Eventually(q.b, "the template is written", func() bool {
		_, err := os.Stat(dir + "/devices")
		return err == nil
	})
	original.stop()
	devices, err := os.ReadFile(dir + "/devices")
	check(q.b, err)
	return func() *bareVM {
		r, w, err := os.Pipe()
		check(q.b, err)
		go func() { _, _ = w.Write(devices); _ = w.Close() }() // QEMU reports a state that is cut short.
		m, qmp := q.startWith(r, ram("off", "-incoming", "defer")...)
		check(q.b, r.Close())
		q.migrate(qmp, "migrate-incoming", "fd:4")
		m.run("/busybox echo up")
		return m
	}
}

func (q *bareQEMU) start(options ...string) (_ *bareVM, qmp *os.File) {
	return q.startWith(nil, options...)
}

// startWith hands QEMU a file as its descriptor 4.
func (q *bareQEMU) startWith(file *os.File, options ...string) (_ *bareVM, qmp *os.File) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(q.b, err)
	ours, theirs := os.NewFile(uintptr(ends[0]), "qmp"), os.NewFile(uintptr(ends[1]), "qmp")
	defer func() { check(q.b, theirs.Close()) }()
	q.b.Cleanup(func() { check(q.b, ours.Close()) })
	cmd := exec.Command(qemu.Program, slices.Concat(q.args, options, []string{"-chardev", "socket,id=qmp,fd=3", "-mon", "chardev=qmp,mode=control"})...)
	cmd.ExtraFiles = []*os.File{theirs, file}
	return startBare(q.b, cmd), ours
}

// migrate saves or loads all but the RAM.
func (q *bareQEMU) migrate(qmp *os.File, command, uri string) {
	_, err := fmt.Fprintf(qmp, `{"execute": "qmp_capabilities"}
		{"execute": "migrate-set-capabilities", "arguments": {"capabilities": [
			{"capability": "events", "state": true}, {"capability": "x-ignore-shared", "state": true}]}}
		{"execute": %q, "arguments": {"uri": %q}}`, command, uri)
	check(q.b, err)
	replies := bufio.NewScanner(qmp)
	for replies.Scan() && !strings.Contains(replies.Text(), `"error"`) && !strings.Contains(replies.Text(), `"failed"`) {
		if strings.Contains(replies.Text(), `"completed"`) {
			return
		}
	}
	q.b.Fatalf("QEMU did not %s: %s", command, replies.Text())
}
