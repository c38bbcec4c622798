package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
)

// greeting is what the guest's init first writes on a control connection.
const greeting = "rekindle\n"

// KernelArgs returns the kernel arguments that suit every monitor.
func KernelArgs() []string {
	return []string{
		"console=ttyS0", "quiet", "panic=-1",

		// A guest that is paused, or starved by a busy host, is not broken.
		"nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1", "no_timer_check", "tsc=reliable",

		// Work that a machine with a few virtio devices can do without.
		"cryptomgr.notests", "audit=0", "noresume", "swiotlb=noforce",
		"i8042.noaux", "i8042.nomux", "i8042.nopnp", "i8042.dumbkbd",
		"initcall_blacklist=jent_mod_init,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init,slab_late_init",

		// Huge pages would make the kernel keep tens of MiB free, and round up
		// what a task is charged.
		"transparent_hugepage=never",
	}
}

// Await reads the guest's greeting from a control connection, and nothing
// more. If it fails, the machine has been destroyed and the error says why it
// did not boot. The connection must break when the monitor ends.
func (p *Process) Await(ctx context.Context, control io.Reader) error {
	stop := context.AfterFunc(ctx, func() { p.Kill(vm.Destroyed, "") })
	got := make([]byte, len(greeting))
	_, err := io.ReadFull(control, got)
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err != nil:
		// The monitor is on its way out, and its own reason is the better one.
		select {
		case <-p.done:
		case <-time.After(5 * time.Second):
		}
	case string(got) != greeting:
		err = fmt.Errorf("the guest greeted with %q: its initramfs is not this version's", got)
	default:
		return nil
	}
	return p.Abort(err)
}

// Abort destroys a machine whose start failed with err. It returns the error
// for the driver to report, a *vm.BootError.
func (p *Process) Abort(err error) error {
	destroyErr := p.Destroy()
	exit := p.Wait()
	if exit.Cause != vm.Destroyed {
		err = errors.New(exit.Detail)
		if words := lastWords(exit.Console); words != "" && !strings.Contains(exit.Console, exit.Detail) {
			err = fmt.Errorf("%s: %s", exit.Detail, words)
		}
	}
	return errors.Join(&vm.BootError{Err: err, Exit: exit}, destroyErr)
}

// lastWords picks the console's line that best says what went wrong.
func lastWords(console string) string {
	var words string
	for line := range strings.Lines(console) {
		if line = strings.TrimSpace(line); line != "" {
			words = line
		}
		if strings.Contains(line, "Kernel panic") {
			break
		}
	}
	return words
}
