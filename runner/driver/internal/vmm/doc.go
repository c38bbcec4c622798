// Package vmm is what drivers share: running a virtual machine monitor as a
// confined process that cannot outlive the runner, and leaving nothing behind.
//
// A driver makes a [RunDir] for each machine, starts the monitor in it, and waits
// in a [Process.Step] for the guest's greeting. [Sweep] clears the run folders of
// runners that died.
//
// A monitor has an empty environment and its own process group, so that Ctrl-C reaches
// only the runner. Its oom_score_adj is 900, so that a host that runs out of memory
// loses a VM before it loses the runner. A pause is SIGSTOP.
//
// It gets its own memory cgroup where the runner may make one: under the runner's group
// on cgroup v1, or on v2 if the runner is alone there, and otherwise beside a shared
// group that has no limits. Without one, the runner measures the monitor's memory ten times
// a second and kills it past its limit, and a monitor that dies by SIGKILL counts as a host
// OOM if the runner's cgroup saw any OOM kill during its life.
//
// A [Tracker] captures a machine for a snapshot, and fills its files for a restore.
package vmm
