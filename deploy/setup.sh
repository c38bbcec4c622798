#!/bin/sh
# Installs the Debian packages that this machine lacks, and nothing else.
#
#   setup.sh        what building and running needs (packages.txt)
#   setup.sh test   what the tests need besides (packages-test.txt)
#   setup.sh kernel what compiling the tuned kernel needs (packages-kernel.txt)
#   setup.sh e2b    what building E2B's images needs (packages-e2b.txt)
set -eu

here=$(dirname "$0")
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "setup: $*" >&2
	exit 1
}

# present PACKAGE [PROGRAM|PATH]...
present() {
	if [ $# -eq 1 ]; then
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
		return
	fi
	shift
	for sign; do
		case $sign in
		/*) [ -e "$sign" ] && return ;;
		*) command -v "$sign" >/dev/null && return ;;
		esac
	done
	return 1
}

# missing LIST prints the packages of a list that are not present.
missing() {
	sed 's/#.*//' "$1" | while read -r package signs; do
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

# Rekindle starts its own Redis. Debian's redis-server package adds only a
# system service and a link to the program, which is in redis-tools and picks
# its role by the name it is called by. So install that, and make the link.
install_redis() {
	apt_get install -y --no-install-recommends redis-tools
	as_root mkdir -p /usr/local/bin
	as_root ln -sf /usr/bin/redis-check-rdb /usr/local/bin/redis-server
}

# install_program PACKAGE PROGRAM is for a package that would enable a service,
# open to the network. It takes one program out of it and leaves the rest.
install_program() (
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch"
	apt-get -qq download "$1"
	dpkg-deb -x ./*.deb .
	as_root install -D -m 755 "usr/bin/$2" "/usr/local/bin/$2"
)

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
		redis-server) install_redis ;;
		docker-registry) install_program docker-registry docker-registry ;;
		prometheus) install_program prometheus promtool ;;
		*) set -- "$@" "$package" ;;
		esac
	done
	[ $# -eq 0 ] || apt_get install -y --no-install-recommends "$@"
}

case ${1-} in
"") list=packages.txt ;;
test | kernel | e2b) list=packages-$1.txt ;;
*) die "unknown argument $1; usage: setup.sh [test|kernel|e2b]" ;;
esac

[ "$(uname -sm)" = "Linux x86_64" ] ||
	die "VMs need Linux on x86-64, and this is $(uname -sm). For the client alone: go build ./cmd/rekindle"

wanted=$(missing "$here/$list")
# shellcheck disable=SC2086 # each word is one package
[ -z "$wanted" ] || install_packages $wanted
