#!/bin/bash
# Operates the hosts of hosts.sh with the commands that the manual prints: it sets up a
# fleet, and then drains, reboots and upgrades the machine under a task and a sandbox that
# must keep their processes. Last, it runs a runner from the Kubernetes image.
# shellcheck disable=SC2016 # the hosts and the guests expand what is in single quotes
set -euo pipefail

checkout=$(dirname "$(realpath "$0")")/../..
hosts=(10.0.0.1 10.0.0.2 10.0.0.3)
machine=10.0.0.3
units=(rekindle-nats redis-server redis-sentinel rekindle-server rekindle-runner)

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# block PAGE HEADING prints the first block of shell under a heading.
block() {
	awk -v heading="$2" '
		/^```/ { if (printing) exit; printing = found && $0 == "```sh"; next }
		printing { print }
		/^#/ && !printing { found = index($0, heading) }
	' "$checkout/docs/$1" | grep . || fail "docs/$1 has no commands under $2"
}

# await COMMAND... repeats a command until it succeeds, and leaves its output in the file awaited.
await() {
	local deadline=$((SECONDS + 900))
	until "$@" >awaited 2>&1; do
		((SECONDS < deadline)) || fail "gave up waiting for: $*: $(tail -n 3 awaited)"
		sleep 3
	done
}

on_machine() { on "$machine" "$@"; }
runner_is_up() { rekindle runners --json | jq -es 'any(.driver == "firecracker" and (.draining | not))'; }
task_is() { rekindle status --json "$1" | jq -e "$2"; }
in_sandbox() { rekindle sandbox exec keeper sh -c "$1"; }
printed_more_than() { (($(rekindle logs counter | wc -l) > $1)); }

# The machine is too slow for its stores and VMs at once. So once all its units
# have been seen to work, the runner is left alone on it, and the peers carry the fleet.
machine_is_up() {
	await on_machine systemctl show --property ActiveState --value "${units[@]}" '| grep -cx active | grep -x 5'
	await on_machine 'journalctl -b -u redis-server --grep "REPLICA sync: (Finished with success|Master accepted)"'
	await on_machine 'journalctl -b -u rekindle-nats --grep "Route connection created"'
	on_machine systemctl stop redis-sentinel redis-server rekindle-nats
	daemons_answer
}

daemons_answer() {
	await rekindle runners --url "https://$machine:8420"
	on_machine systemctl stop rekindle-server
	await runner_is_up
}

# work_goes_on ATTEMPT checks that only drains have ended the earlier ones, and that the task counted on through them.
work_goes_on() {
	await task_is counter ".state == \"running\" and (.attempts | length) >= $1"
	await printed_more_than "$(rekindle logs counter | wc -l)"
	task_is counter '(.attempts[:-1] | all(.outcome == "drained")) and (.attempts[1:] | all(.began_with == "snapshot"))' >/dev/null ||
		fail "the task did not move by drains and snapshots: $(task_is counter .attempts)"
	rekindle logs counter | awk '$0 != NR { exit 1 }' || fail "the task's count has a gap or a repeat"
	await in_sandbox 'cat /dev/shm/note || true'
	grep -qx kept awaited || fail "the sandbox lost its memory"
}

# confined CGROUP checks that there are VMs, each with a limited cgroup right below that one.
confined() {
	on_machine bash -es "$1" <<-'END' || fail "the VMs are not limited under $1"
		pids=$(pgrep -x firecracker)
		for pid in $pids; do
			group=$(cut -d: -f3 "/proc/$pid/cgroup")
			echo "$group: $(cat "/sys/fs/cgroup$group/memory.max") bytes"
			[ "${group%/rekindle-*}" = "$1" ] && grep -q '^[0-9]' "/sys/fs/cgroup$group/memory.max" || exit
		done
	END
}

connect() {
	eval "$(block fleet.md 'Use it' | grep '^export ')"
}

make_task_image() {
	install -D "$(command -v busybox)" root/bin/busybox
	chroot root /bin/busybox --install -s /bin
	umoci init --layout busybox
	umoci new --image busybox:latest
	umoci insert --image busybox:latest root /
}

start() {
	local host
	await on_machine systemctl is-system-running --wait
	on_machine '. /etc/os-release; echo "$PRETTY_NAME, $(systemctl --version | head -n 1), Linux $(uname -r)"'
	block fleet.md 'Make the credentials' | sh -e
	for host in "${hosts[@]}"; do
		tar -c "$host" | on "$host" tar -x
		on "$host" 'cd /downloads && apt-get -qq install ./first/rekindle_*.deb >/dev/null && install nats-server firecracker jailer /usr/local/bin'
	done
	# An emulated runner cannot keep a lease of seconds.
	on_machine 'systemctl set-environment REKINDLE_LEASE=2m && echo DefaultEnvironment=REKINDLE_LEASE=2m >>/etc/systemd/system.conf'
	for host in "${hosts[@]}"; do
		on "$host" "cd $host; set -e; $(block fleet.md 'Start NATS' && block fleet.md 'Start Redis' && block fleet.md 'Start Rekindle')"
	done
	connect
	machine_is_up
	block fleet.md 'Use it' | sh -e
	make_task_image
}

# A last snapshot is given time by the VM's size, so a large disk allows for the emulator.
work() {
	local size=(--memory 64MiB --max-memory 64MiB --disk 100GiB)
	await rekindle run -d --id counter "${size[@]}" --snapshot-every 1h oci:busybox sh -c 'while echo $((n += 1)); do sleep 3; done'
	await rekindle sandbox create --id keeper "${size[@]}" --checkpoint-every off oci:busybox
	await in_sandbox 'echo kept >/dev/shm/note'
	work_goes_on 1
	confined /system.slice/rekindle-runner.service
}

drain() {
	on_machine 'systemctl stop rekindle-runner && ! systemctl --quiet is-failed rekindle-runner && ! pgrep -x firecracker'
	on_machine systemctl start rekindle-runner
	work_goes_on 2
}

reboot() {
	local boot
	boot=$(on_machine cat /proc/sys/kernel/random/boot_id)
	on_machine systemd-run --quiet --on-active=2 systemctl reboot
	await on_machine "! grep $boot /proc/sys/kernel/random/boot_id"
	machine_is_up
	work_goes_on 3
}

upgrade() {
	on_machine "cd /downloads/next; set -e; $(block operating.md Upgrade)"
	daemons_answer
	on_machine '/proc/$(systemctl show --property MainPID --value rekindle-runner)/exe --version' | grep -F 1.0.1
	work_goes_on 4
}

# Removing the package drains the runner, and leaves the settings for the container.
remove() {
	on_machine 'apt-get -qq --yes remove rekindle >/dev/null && ! pgrep -x rekindle && ! pgrep -x firecracker'
	task_is counter '.attempts[-1].outcome == "drained"' >/dev/null || fail "the task was not drained"
}

# Kubernetes leaves a privileged container in the host's cgroup namespace, and Docker gives it its own.
container() {
	local options attempt
	for options in --cgroupns=host '--cgroupns=private --memory=2g'; do
		attempt=$(task_is counter '.attempts | length + 1')
		on_machine "set -a; . /etc/rekindle/rekindle.env; . /etc/rekindle/runner.env
			podman run --detach --name runner --privileged $options --network host --env 'REKINDLE_*' \
				--volume /etc/rekindle:/etc/rekindle:ro --volume /var/lib/rekindle:/var/lib/rekindle \
				--rootfs /downloads/image $IMAGE_ENTRYPOINT runner --lease 2m"
		await runner_is_up
		rekindle runners
		work_goes_on "$attempt"
		confined "$(on_machine 'sed "s/^0:://; s|/runner$||" /proc/$(podman inspect --format {{.State.Pid}} runner)/cgroup')"
		on_machine podman exec runner rekindle --version
		on_machine 'podman stop --time 900 runner && [ "$(podman wait runner)" = 0 ] && podman rm runner'
		task_is counter '.attempts[-1].outcome == "drained"' >/dev/null || fail "stopping the container did not drain it"
	done
}

finish() {
	rekindle status counter || true
	on_machine journalctl --no-pager >"$checkout/build/lab/journal.log" && echo "lab: the machine's journal is in build/lab/journal.log"
}

trap finish EXIT
[ $# -gt 0 ] || set -- start work drain reboot upgrade remove container
[ "$1" = start ] || connect
for step; do
	echo "##### $step"
	began=$SECONDS
	"$step"
	echo "PASS: $step, in $((SECONDS - began)) s"
done
