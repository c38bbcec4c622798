#!/bin/sh
# Installs Rekindle in each way that a user can, and runs the demo from there, as
# root and as nobody. Run it with `make test-package`.
#
#   test.sh DIST_DIR
#
# It works in a mount namespace, on overlays, so the machine is left as it was.
set -eu

if [ "${1-}" != --inside ]; then
	[ "$(id -u)" -eq 0 ] || { echo "test-package: dpkg needs root" >&2 && exit 1; }
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	chmod 755 "$work"
	cp "$1"/rekindle_*.deb "$work/rekindle.deb"
	cp "$1"/rekindle_*.tar.gz "$work/rekindle.tar.gz"
	unshare --mount "$0" --inside "$work"
	exit
fi

work=$2
checkout=$PWD
cd /
for dir in /usr /etc /var/lib /var/log; do
	mkdir -p "$work/upper$dir" "$work/work$dir"
	mount -t overlay -o "lowerdir=$dir,upperdir=$work/upper$dir,workdir=$work/work$dir" overlay "$dir"
done
mount -t tmpfs tmpfs /run # so that the package's scripts find no systemd to command

# demo PROGRAM checks its own reports, and fails if anything is amiss.
demo() {
	for user in root nobody; do
		echo "== $1 demo, as $user"
		home=$(mktemp -d -p "$work")
		chown "$user" "$home"
		setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups \
			env -i PATH=/usr/local/bin:/usr/bin:/bin HOME="$home" TMPDIR="$home" "$1" demo
	done
}

git clone --quiet "file://$checkout" "$work/clone"
make -C "$work/clone" install PREFIX="$work/from-clone"
rm -rf "$work/clone"
mount -t tmpfs tmpfs "$checkout" # nothing below may need it
demo "$work/from-clone/bin/rekindle"

mkdir "$work/from-tarball"
tar -xzf "$work/rekindle.tar.gz" -C "$work/from-tarball" --strip-components 1
demo "$work/from-tarball/bin/rekindle"

dpkg --install "$work/rekindle.deb"
dpkg --install "$work/rekindle.deb" # an upgrade
id rekindle
demo /usr/bin/rekindle
dpkg --purge rekindle
for path in /usr/bin/rekindle /usr/share/rekindle /usr/share/doc/rekindle /usr/lib/systemd/system/rekindle-runner.service; do
	[ ! -e "$path" ] || { echo "test-package: $path was left behind" >&2 && exit 1; }
done
echo "PASS: a clone, the tarball and the .deb"
