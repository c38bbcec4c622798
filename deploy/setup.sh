#!/bin/sh
# Installs the packages that this machine lacks, and nothing else. It knows Debian and Ubuntu.
#
#   setup.sh        what building and running needs (packages.txt)
#   setup.sh test   what the tests need besides (packages-test.txt)
#   setup.sh kernel what compiling the tuned kernel needs (packages-kernel.txt)
#   setup.sh e2b    what building E2B's images needs (packages-e2b.txt)
#   setup.sh hosts  what the emulated fleet needs (packages-hosts.txt)
#   setup.sh dashboard, setup.sh firefox
#                   what the dashboard's slow tests need (packages-dashboard.txt, packages-firefox.txt)
set -eu

here=$(dirname "$(realpath "$0")")
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "setup: $*" >&2
	exit 1
}

# at_least PROGRAM VERSION
at_least() {
	found=$("$1" --version 2>/dev/null | grep -oE '[0-9]+\.[0-9.]+' | head -n 1)
	printf '%s\n' "$2" "$found" | sort --version-sort --check=quiet
}

# present PACKAGE [PROGRAM[>=VERSION]|PATH]...
present() {
	if [ $# -eq 1 ]; then
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
		return
	fi
	shift
	for sign; do
		case $sign in
		/*) [ -e "$sign" ] && return ;;
		*'>='*) at_least "${sign%>=*}" "${sign#*>=}" && return ;;
		*) command -v "$sign" >/dev/null && return ;;
		esac
	done
	return 1
}

# listed FILE prints a list, as it applies here. On Ubuntu, debian.sh needs mmdebstrap; Chromium
# is a snap, which hides its downloads from the tests; and 22.04 has an old busybox and no runsc.
listed() {
	if grep -qsE '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then
		echo mmdebstrap mmdebstrap
		sed 's/#.*//; /^chromium/d; s|^busybox-static|debian/busybox /usr/local/bin/busybox|; s|^runsc|debian/runsc|' "$1"
	else
		sed 's/#.*//' "$1"
	fi
}

# missing prints the packages of its input that are not present.
missing() {
	while read -r package signs; do
		# shellcheck disable=SC2086 # each word is one sign
		[ -z "$package" ] || present "$package" $signs || printf '%s ' "$package"
	done
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# install_program PACKAGE PATH NAME takes one program out of Debian's package, and
# leaves the rest, such as a service that it would enable, open to the network.
install_program() (
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch"
	"$here/debian.sh" run apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1"
	dpkg-deb -x ./*.deb .
	as_root install -D -m 755 "$2" "/usr/local/bin/$3"
)

# Rekindle starts its own Redis. The redis-server package adds only a system
# service and a link to the program, which is in redis-tools and picks its role
# by the name it is called by. So install that, and make the link. Ubuntu 22.04
# has Redis 6, but Debian 12's Redis 7 runs on the same libraries.
install_redis() {
	apt_get install -y --no-install-recommends redis-tools
	if at_least /usr/bin/redis-cli 7; then
		as_root mkdir -p /usr/local/bin
		as_root ln -sf /usr/bin/redis-check-rdb /usr/local/bin/redis-server
	else
		install_program redis-tools usr/bin/redis-check-rdb redis-server
	fi
}

install_packages() {
	command -v apt-get >/dev/null ||
		die "this system has no apt-get: install its equivalents of these Debian packages, then try again: $*"
	[ "$(id -u)" -eq 0 ] || { command -v sudo >/dev/null && sudo true; } ||
		die "installing packages needs root or sudo: have an administrator run: apt-get install $*"

	echo "setup: installing $*"
	apt_get update || echo "setup: apt-get update failed; trying the package lists as they are" >&2
	for package; do
		shift
		case $package in
		mmdebstrap) apt_get install -y --no-install-recommends mmdebstrap ;; # at once, for debian.sh
		redis-server) install_redis ;;
		docker-registry) install_program docker-registry usr/bin/docker-registry docker-registry ;;
		nginx) install_program nginx usr/sbin/nginx nginx ;;
		prometheus) install_program prometheus usr/bin/promtool promtool ;;
		debian/busybox) install_program busybox-static bin/busybox busybox ;;
		debian/runsc) install_program runsc usr/bin/runsc runsc ;;
		*) set -- "$@" "$package" ;;
		esac
	done
	[ $# -eq 0 ] || apt_get install -y --no-install-recommends "$@"
}

case ${1-} in
"") list=packages.txt ;;
test | kernel | e2b | hosts | dashboard | firefox) list=packages-$1.txt ;;
*) die "unknown argument $1; usage: setup.sh [test|kernel|e2b|hosts|dashboard|firefox]" ;;
esac

[ "$(uname -sm)" = "Linux x86_64" ] ||
	die "VMs need Linux on x86-64, and this is $(uname -sm). For the client alone: go build ./cmd/rekindle"

wanted=$(listed "$here/$list" | missing)
# shellcheck disable=SC2086 # each word is one package
[ -z "$wanted" ] || install_packages $wanted
