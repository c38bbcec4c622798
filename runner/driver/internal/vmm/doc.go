// Package vmm is what drivers share: running a virtual machine monitor as a
// confined process that cannot outlive the runner, and leaving nothing behind.
//
// A driver makes a [Cell] for each machine, starts the monitor in it, and waits
// with [Process.Await] for the guest's greeting. [Sweep] clears the cells of
// runners that died.
package vmm
