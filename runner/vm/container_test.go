package vm_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
)

// TestWhatAContainerFinds has a small VM, since many of the kernel's defaults shrink with RAM.
func TestWhatAContainerFinds(t *testing.T) {
	t.Parallel()
	const ceiling = 64 * mib
	box := boot(t, vm.Config{Memory: ceiling, Grant: ceiling / 2})
	atLeast := func(limits ...string) string {
		return fmt.Sprintf(`cd /proc/sys; for limit in %s; do is=$(cut -f1 ${limit%%=*}); [ $is -ge ${limit#*=} ] || echo $limit $is; done`, strings.Join(limits, " "))
	}
	runChecks(t, box, []check{
		{"mounts", `awk '$2 ~ "^/(dev|proc|sys)" { print $2, $3 }' /etc/mtab | sort | xargs`,
			"/dev tmpfs /dev/mqueue mqueue /dev/pts devpts /dev/shm tmpfs /proc proc /sys sysfs /sys/fs/cgroup cgroup2"},
		{"devices for everyone", `find /dev -type c -perm 666 | sort | xargs`,
			"/dev/full /dev/fuse /dev/net/tun /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero"},
		{"drivers", `grep -owE 'fuse|tun|loop-control' /proc/misc | sort | xargs`, "fuse loop-control tun"},
		{"Docker's files", `ls /.dockerenv; grep -c ip6- /etc/hosts`, "/.dockerenv\n5"},
		{"limits", atLeast(
			"fs/inotify/max_user_watches=524288", "fs/inotify/max_user_instances=1024", "fs/epoll/max_user_watches=1000000",
			"vm/max_map_count=262144", "kernel/pid_max=4194304", "user/max_user_namespaces=10000", "user/max_net_namespaces=10000",
			"net/ipv4/tcp_max_syn_backlog=1024",
		), ""},
		// Runtimes look in the root or in their own cgroup, and some take the lower of the two files.
		{"the ceiling and not the grant", `cd /sys/fs/cgroup; own=.$(cut -d: -f3 /proc/self/cgroup); cat memory.max $own/memory.max memory.high $own/memory.high cpu.max | xargs`,
			fmt.Sprintf("%d %[1]d max max max 100000", ceiling)},
		{"the cgroups' mount begins at their root", `awk '/ cgroup2 / { print $4 }' /proc/self/mountinfo`, "/"},
		{"no module before it is needed", `grep -cE '^(bridge|veth|nf_|x_tables)' /proc/modules || true`, "0"},
		{"modules on demand", `brctl addbr br0; ip link add type veth; brctl addif br0 veth0; ls /sys/class/net/br0/brif`, "veth0"},
		{"modules by name", `modprobe dummy; grep -o ^dummy /proc/modules`, "dummy"},
	})
	t.Run("a process outside its command's cgroup", func(t *testing.T) { testEscapedWriter(t, box) })
	t.Run("a container engine's store", func(t *testing.T) { testStore(t, box) })
	t.Run("a file server that never answers", func(t *testing.T) { testSilentServer(t, box) })
	runChecks(t, box, []check{
		{"loop device", `truncate -s 1M /tmp/disk; mke2fs -F /tmp/disk >/dev/null; mkdir /tmp/loop; mount -t ext4 -o loop /tmp/disk /tmp/loop; ls /tmp/loop`, "lost+found"},
	})
}

// testEscapedWriter leaves a process where Podman leaves a container, and waits for its write.
func testEscapedWriter(t *testing.T, box *vm.VM) {
	cmd := script(`set -e; mkdir /sys/fs/cgroup/own; echo 16M >/sys/fs/cgroup/own/memory.max
		{ echo 0 >/sys/fs/cgroup/own/cgroup.procs; sleep 2; echo late >written; } &
		until grep -q own /proc/$!/cgroup; do sleep 0.1; done`)
	prints(t, box, cmd, "")
	for saved := new(strings.Builder); !strings.Contains(saved.String(), "late\n"); {
		must(t, box.AwaitChanges(testContext(t), 100*time.Millisecond))
		must(t, box.Changes(testContext(t), saved))
		must(t, box.AckChanges(testContext(t)))
	}
}

func testStore(t *testing.T, box *vm.VM) {
	prints(t, box, script(`test ! -e /var/lib/docker && cp -s /bin/true /usr/bin/containerd`), "")
	prints(t, box, script(`set -e; cd /var/lib/docker; mkdir lower upper work /tmp/merged; echo in a container >lower/file
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,metacopy=on overlay /tmp/merged; chmod 600 /tmp/merged/file`), "")
	var saved strings.Builder
	must(t, box.Changes(testContext(t), &saved))
	for _, want := range []string{"/var/lib/docker/upper/file", "in a container", "trusted.overlay.metacopy"} {
		if !strings.Contains(saved.String(), want) {
			t.Errorf("the changed files lack %q", want)
		}
	}
}

// testSilentServer mounts a FUSE file system, and has a process wait for it in the kernel.
func testSilentServer(t *testing.T, box *vm.VM) {
	process := started(t, box, script(`set -e; mkdir /tmp/fuse; exec 3<>/dev/fuse
		mount -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 silent /tmp/fuse
		stat /tmp/fuse/x & until grep -q 'State:.D' /proc/$!/status; do sleep 0.1; done
		echo waiting; while :; do date >>log; sleep 0.1; done`))
	must(t, box.Changes(testContext(t), io.Discard))
	if scanned, err := box.LiveChanges(testContext(t), io.Discard, time.Minute); err != nil || !scanned.Consistent {
		t.Errorf("a live scan gave %+v, %v", scanned, err)
	}
	process.Kill()
	_, err := process.Wait(testContext(t))
	must(t, err)
}
