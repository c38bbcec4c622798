#!/bin/sh
# Tests each driver that uses KVM, with the programs in a build folder.
#
#   suite.sh BUILD_DIR
set -eu

build=${1:?usage: suite.sh BUILD_DIR}
export REKINDLE_DATA_DIR="$build/share/rekindle"
summary=
status=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

record() {
	summary="$summary$(printf '\n%s  %-12s %s' "$1" "$driver" "$2")"
	[ "$1" != FAIL ] || status=1
}

# check TITLE PROOF COMMAND... passes if the command succeeds, skips nothing and
# prints the proof: a test that has been renamed exits with 0 too.
check() {
	title=$1 proof=$2
	shift 2
	printf '\n##### %s: %s\n' "$driver" "$title"
	{ "$@" 2>&1 || echo "FAIL with status $?"; } | tee "$work/log"
	if grep -q "$proof" "$work/log" && ! grep -qE '^FAIL|--- SKIP' "$work/log"; then
		record PASS "$title"
	else
		record FAIL "$title"
	fi
}

# check_test TITLE PACKAGE TEST
check_test() {
	check "$1" "^--- PASS: $3 " env REKINDLE_TEST_LARGE=1 REKINDLE_TEST_DRIVER="$driver" \
		"$build/lab/$2.test" -test.v -test.timeout 45m -test.run "^$3\$${LAB_ONLY:+/($LAB_ONLY)}"
}

demo() {
	timeout 2700 "$build/bin/rekindle" demo --driver "$driver" --reports "$work/$driver" && return
	cat "$work/$driver/rekindle.log"
	return 1
}

check_driver() {
	check_test "conformance suite${LAB_ONLY:+, ONLY $LAB_ONLY}" conformance TestConformance
	[ -z "${LAB_ONLY-}" ] || return 0
	check "thirty-site job with growth, a killed runner and an OOM" "^All checks passed" demo
}

check_firecracker() {
	firecracker --version | grep '^Firecracker'
	jailer --version | grep '^Jailer'
	check "chosen by --driver auto" "auto picks Firecracker" "$build/bin/rekindle" doctor --dir "$work/doctor"
	check_test "confinement under the jailer" firecracker TestRealFirecracker
	check_driver
}

echo "Linux $(uname -r) on $(nproc) x $(sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1)"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo "cgroup v2"; else echo "cgroup v1"; fi
qemu-system-x86_64 --version | head -n 1

for driver in ${LAB_DRIVERS:-qemu-kvm firecracker}; do
	if [ -n "${LAB_BENCH-}" ]; then
		check benchmarks "^PASS" env REKINDLE_TEST_DRIVER="$driver" "$build/lab/bench.test" -test.run '^$' -test.bench "$LAB_BENCH" -test.benchtime 1x -test.short
	elif [ "$driver" != firecracker ] || [ -n "${LAB_ONLY-}" ]; then
		check_driver
	elif command -v firecracker >/dev/null && command -v jailer >/dev/null; then
		check_firecracker
	else
		record SKIP "NOT TESTED: firecracker and jailer are not both on PATH"
	fi
done

printf '\n##### summary%s\n' "$summary"
exit "$status"
