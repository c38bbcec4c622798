#!/usr/bin/busybox sh
# shellcheck shell=dash
# The emulated host's PID 1: a small Linux with cgroup v2, which runs the suite.
set -eu
export PATH=/usr/bin:/bin HOME=/root

busybox mkdir -p /bin /dev /etc /proc /root /sys /tmp
/usr/bin/busybox --install -s /bin
chmod 1777 /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# As in a login under systemd, a mount spreads unless its maker takes care, and
# the tests share their cgroup with other programs.
mount --make-rshared /
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/session
echo $$ >/sys/fs/cgroup/session/cgroup.procs
# The tests keep their machines here. A hardened host mounts it like this.
mount --bind /tmp /tmp
mount -o remount,bind,nodev,noexec,nosuid /tmp
echo "127.0.0.1 localhost" >/etc/hosts
ip link set lo up
stty -onlcr -echo

status=0
if /lab/kvm-works.sh /build/share/rekindle/vmlinux 900; then
	/lab/suite.sh /build || status=$?
else
	echo "lab: no guest boots on the emulated host's KVM"
	status=1
fi
echo "$status" >/dev/ttyS1
reboot -f
