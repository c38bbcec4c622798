#!/bin/sh
# Makes a .deb and a tarball of what `make build` has built. Run it with `make package`.
#
#   build.sh NFPM VERSION OUTPUT_DIR
set -eu
umask 022

nfpm=$(realpath "$1")
out=$(realpath -m "$3")

# Debian's versions begin with a digit and must rise, which a commit's name does not.
case $2 in
v[0-9]*.* | [0-9]*.*) version=${2#v} ;;
*) version=0.0.0+$(date -u +%Y%m%d%H%M).$2 ;;
esac
version=$(echo "$version" | tr - +)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
usr=$work/usr

make --no-print-directory --silent --old-file=build install DESTDIR="$work" PREFIX=/usr
install -D -m 644 -t "$usr/lib/systemd/system" deploy/systemd/*.service
install -d "$usr/share/rekindle/deploy" "$usr/share/doc" "$usr/share/bash-completion/completions"
(cd deploy && cp -R compose.yaml helm kubernetes prometheus \
	setup.sh packages.txt debian.sh debian-12.asc install-firecracker.sh kvm-works.sh "$usr/share/rekindle/deploy")
cp -R docs "$usr/share/doc/rekindle"
"$usr/bin/rekindle" completion bash >"$usr/share/bash-completion/completions/rekindle"
{
	echo "The guest's kernel and modules are Linux $(cat build/kernel/version), from Debian, which has their source."
	echo
	cat build/kernel/usr/share/doc/*/copyright
} >"$usr/share/doc/rekindle/copyright.linux"
chmod -R u=rwX,go=rX "$usr"

cp deploy/package/nfpm.yaml deploy/package/postinst deploy/package/prerm "$work"
mkdir -p "$out"
rm -f "$out"/rekindle_*.deb "$out"/rekindle_*.tar.gz
cd "$work"
VERSION=$version MAINTAINER=${MAINTAINER:-Rekindle <rekindle@localhost>} "$nfpm" package --packager deb --target "$out"

name=rekindle_${version}_linux_amd64
mv usr "$name"
tar --create --gzip --owner=0 --group=0 --numeric-owner --sort=name --file "$out/$name.tar.gz" "$name"
echo "created package: $out/$name.tar.gz"
