#!/bin/sh
# Gives Debian's packages to any system with apt, so that guests have the same kernel
# and images everywhere. Debian uses its own release and mirrors. Ubuntu and others get
# Debian 12, checked against debian-12.asc, and their own sources are left alone.
#
#   debian.sh run COMMAND...                 runs a command whose apt-get sees those packages
#   debian.sh bootstrap OUTPUT [OPTION]...   makes a root file system of them with mmdebstrap
#
# There, DEBIAN_SOURCES may name a sources.list to use in place of mmdebstrap's mirrors.
set -eu

here=$(dirname "$(realpath "$0")")

die() {
	echo "debian: $*" >&2
	exit 1
}

# use_debian_12 points apt at sources and lists in a temporary folder.
use_debian_12() {
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' INT TERM
	chmod 755 "$work"
	keyring=$work/debian-12.asc
	install -m 644 "$here/debian-12.asc" "$keyring"
	# With no packages to extract, this only lays out apt's folders and writes sources.list.
	said=$(mmdebstrap --mode=chrootless --variant=extract --skip=check/chrootless,update,cleanup --keyring="$keyring" bookworm "$work/root" \
		${DEBIAN_SOURCES:+"$DEBIAN_SOURCES"} </dev/null 2>&1) || die "$said"
	sed "s|^deb \(\[[^]]*\] \)\?|deb [arch=amd64 signed-by=$keyring] |" "$work/root/etc/apt/sources.list" >"$work/sources.list"
	export APT_CONFIG="$work/apt.conf"
	cat >"$APT_CONFIG" <<-END
		Dir::Etc::SourceList "$work/sources.list";
		Dir::Etc::SourceParts "/dev/null";
		Dir::State "$work/root/var/lib/apt";
		Dir::State::status "/dev/null";
		Dir::Cache "$work/root/var/cache/apt";
		Acquire::Languages "none";
	END
	apt-get -qq --error-on=any update || die "cannot read Debian's package lists; DEBIAN_SOURCES may name a sources.list with other mirrors of bookworm and bookworm-security"
}

# targets FORMAT prints a line for each of apt's sources that is Debian's own.
targets() {
	apt-get indextargets --format "$1" 'Origin: Debian' 'Component: main' 'Identifier: Packages' | uniq
}

# shellcheck disable=SC2016 # apt fills in the fields
bootstrap() {
	output=$1
	shift
	suite=$(targets '$(CODENAME)' | sed 's/-.*//;q') # as in bookworm-security
	[ -n "$suite" ] || die "apt knows no Debian mirror; run apt-get update"
	targets 'deb $(REPO_URI) $(RELEASE) main' | env -u APT_CONFIG mmdebstrap ${keyring:+--keyring="$keyring"} "$@" "$suite" "$output" -
}

case $#:${1-} in
1:*) die "$1 needs an argument" ;;
*:run | *:bootstrap) step=$1 && shift ;;
*) die "usage: debian.sh run COMMAND... | bootstrap OUTPUT [OPTION]..." ;;
esac
keyring=
if command -v apt-get >/dev/null && ! grep -qx ID=debian /etc/os-release; then
	use_debian_12
fi
if [ "$step" = run ]; then "$@"; else bootstrap "$@"; fi
