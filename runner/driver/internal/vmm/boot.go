package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// ReportingOrder makes runs of 128 KiB. With Linux's default of 2 MiB, a quarter of free memory is too scattered to be given back.
const ReportingOrder = 5

// KernelArgs returns the kernel arguments that suit every monitor. The guest gives
// free memory back in runs of 2^reportingOrder pages.
func KernelArgs(reportingOrder int) []string {
	return []string{
		"console=ttyS0", "quiet", "panic=-1",

		// A guest that is paused, or starved by a busy host, is not broken.
		"nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1", "no_timer_check", "tsc=reliable",

		// Work that a machine with a few virtio devices can do without.
		"cryptomgr.notests", "audit=0", "noresume", "swiotlb=noforce",
		"i8042.noaux", "i8042.nomux", "i8042.nopnp", "i8042.dumbkbd",
		"initcall_blacklist=jent_mod_init,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init,slab_late_init",

		// No policy is ever loaded, nobody reads the pressure figures, and commands
		// have cgroups of their own. Yet these would add to each mount, open and exec.
		"lsm=landlock,yama", "psi=0", "noautogroup",

		// This is for the init. Its goroutines all wait soon enough, and each signal would cost a frame and page faults.
		"GODEBUG=asyncpreemptoff=1",

		// Loop devices are made as they are needed. The table of NAT's connections would scale with RAM.
		"loop.max_loop=0", "nf_conntrack.hashsize=32768",

		// Huge pages would make the kernel keep tens of MiB free, and round up
		// what a task is charged.
		"transparent_hugepage=never",
		fmt.Sprintf("page_reporting.page_reporting_order=%d", reportingOrder),
	}
}

// Step runs a part of a machine's start, which must fail when the monitor ends.
// If it fails, the machine has been destroyed and the error says why.
func (p *Process) Step(ctx context.Context, step func() error) error {
	stop := context.AfterFunc(ctx, func() { p.Kill(driver.Destroyed, "") })
	err := step()
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.As(err, new(*net.OpError)):
		// The monitor is on its way out, and its own reason is the better one.
		select {
		case <-p.done:
		case <-time.After(5 * time.Second):
		}
	}
	return p.Abort(err)
}

// Abort destroys a machine whose start failed with err. It returns the error
// for the driver to report, a *driver.BootError.
func (p *Process) Abort(err error) error {
	destroyErr := p.Destroy()
	exit := p.Wait()
	if exit.Cause != driver.Destroyed {
		err = errors.New(exit.Detail)
		if words := bestLine(exit.Console); words != "" && !strings.Contains(exit.Console, exit.Detail) {
			err = fmt.Errorf("%s: %s", exit.Detail, words)
		}
	}
	return errors.Join(&driver.BootError{Err: err, Exit: exit}, destroyErr)
}

// bestLine picks the console's line that best says what went wrong.
func bestLine(console string) string {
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
