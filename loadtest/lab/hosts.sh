#!/bin/sh
# Makes the three Debian hosts of the manual's fleet, and runs guide.sh as their operator.
# Run it with `make test-hosts`, as root, with firecracker and jailer on PATH.
#
#   hosts.sh BUILD_DIR
#
# 10.0.0.3 is an emulated machine with systemd and KVM. Three of those miss each other's
# deadlines on two cores, so its peers are namespaces with stores and a server, but no init
# and no runner. All of it happens in a network namespace with no way out.
#
# LAB_COMMAND=bash gives a shell in place of guide.sh, where `on 10.0.0.3 COMMAND` reaches a host.
set -eu
umask 022

here=$(dirname "$(realpath "$0")")
build=$(realpath "${1:?usage: hosts.sh BUILD_DIR}")
deploy=$here/../../deploy
PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=loadtest/lab/emulator.sh
. "$here/emulator.sh"

# The emulator takes minutes over what apt does here in seconds, so the hosts
# come with the packages that the guide has them download.
make_system() {
	needs=$(dpkg-deb --field "$build"/lab/first/*.deb Depends | tr -d ' ')
	"$deploy/debian.sh" bootstrap "$root" --quiet --variant=apt --dpkgopt=force-unsafe-io \
		--include="$needs,redis-server,redis-sentinel,systemd-sysv,udev,dbus,kmod,iproute2,procps,openssh-server,openssl,podman,crun"
	cp -R "$build/kernel/lib/modules" "$root/usr/lib"
	chroot "$root" depmod "$(cat "$build/kernel/version")"
	: >"$root/etc/resolv.conf"
	echo host3 >"$root/etc/hostname"
	echo '127.0.0.1 localhost host3' >"$root/etc/hosts"
	printf '[Match]\nType=ether\nName=e*\n[Network]\nAddress=10.0.0.3/24\nLinkLocalAddressing=no\n' >"$root/etc/systemd/network/lan.network"
	chroot "$root" systemctl --quiet enable systemd-networkd
	chroot "$root" systemctl --quiet mask serial-getty@ttyS0.service apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
	ssh-keygen -q -t ed25519 -N '' -f "$work/key"
	install -D -m 600 "$work/key.pub" "$root/root/.ssh/authorized_keys"

	mkdir "$root/downloads"
	cp -R "$build/lab/first" "$build/lab/next" "$build/lab/nats-server" "$work/context/firecracker" "$work/context/jailer" "$root/downloads"
}

builder() {
	buildah --root "$work/containers" --runroot "$work/containers-run" --storage-driver vfs "$@"
}

# make_image builds the Kubernetes image, on a base made here, and leaves it unpacked on the hosts.
make_image() {
	mmdebstrap --quiet --variant=apt "$(sed -n 's/^FROM debian:\([a-z]*\).*/\1/p' "$deploy/kubernetes/Dockerfile")" "$work/base.tar"
	builder add --quiet "$(builder from --name base scratch)" "$work/base.tar" >/dev/null
	builder commit --quiet --rm base base >/dev/null
	builder build --quiet --isolation chroot --pull-never --from localhost/base --file "$deploy/kubernetes/Dockerfile" --tag rekindle "$work/context"
	builder inspect --type image rekindle | jq --raw-output '.OCIv1.config.Entrypoint | @sh' >"$work/entrypoint"
	cp -a "$(builder mount "$(builder from --pull-never localhost/rekindle)")" "$root/downloads/image"
}

prepare() {
	mkdir "$work/context"
	for program in firecracker jailer; do
		cp "$(command -v $program)" "$work/context" || die "$program is not on PATH; deploy/install-firecracker.sh names the release"
	done
	cp "$build"/lab/first/*.deb "$work/context"
	echo "lab: making the hosts' disk and the image"
	make_system
	make_image
	make_boot_files
	mke2fs -q -t ext4 -d "$root" "$work/disk" 64G >/dev/null
	cat >"$work/on" <<-END
		#!/bin/sh
		host=\$1
		shift
		[ "\$host" = 10.0.0.3 ] ||
			exec ip netns exec "\$host" chroot "$work/\$host/root" env -i -C /root PATH=/usr/local/bin:/usr/bin:/usr/sbin bash -c "\$*"
		exec ssh -F none -i "$work/key" -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \\
			-o LogLevel=error -o ConnectTimeout=60 -o ServerAliveInterval=30 "root@\$host" "\$@"
	END
	chmod +x "$work/on"
}

# start_peer NUMBER
start_peer() {
	address=10.0.0.$1
	peer=$work/$address
	mkdir -p "$peer/root" "$peer/upper" "$peer/work"
	mount -t overlay -o "lowerdir=$root,upperdir=$peer/upper,workdir=$peer/work" overlay "$peer/root"
	mount --rbind /dev "$peer/root/dev"
	mount -t proc proc "$peer/root/proc"
	install "$here/systemctl.sh" "$peer/root/usr/local/bin/systemctl"
	ip netns add "$address"
	ip link add "host$1" up master lan type veth peer name eth0 netns "$address"
	ip -n "$address" address add "$address/24" dev eth0
	ip -n "$address" link set eth0 up
	ip -n "$address" link set lo up
}

start_machine() {
	ip tuntap add host3 mode tap
	ip link set host3 master lan up
	emulate LAB_INIT=/sbin/init -drive "file=/dev/fd/3,if=virtio,format=raw,cache=unsafe" \
		-netdev tap,id=lan,ifname=host3,script=no -device virtio-net-pci,netdev=lan,romfile= \
		3<>"$work/disk" >"$build/lab/console.log" 2>&1 &
}

operate() {
	mount -t tmpfs tmpfs /run # for the namespaces' names
	ip link set lo up
	ip link add lan up address 02:00:00:00:00:01 type bridge
	ip address add 10.0.0.100/24 dev lan
	start_peer 1
	start_peer 2
	start_machine
	mkdir "$work/operator"
	cd "$work/operator"
	PATH=$work:$build/bin:$PATH IMAGE_ENTRYPOINT=$(cat "$work/entrypoint") ${LAB_COMMAND:-"$here/guide.sh"}
}

if [ $# -eq 2 ]; then
	work=$2 root=$2/root
	operate
	exit
fi

[ "$(id -u)" -eq 0 ] || die "making the hosts' disk and network needs root"
work=$(mktemp -d "$build/lab/hosts.XXXXXX")
root=$work/root
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' INT TERM
prepare
echo "lab: the machine's console is in $build/lab/console.log"
# The hosts end with the namespace's first process.
unshare --net --pid --fork --kill-child --mount-proc "$0" "$build" "$work"
