#!/bin/sh
# Builds one of the images that E2B's SDKs ask for by name, as an OCI layout:
#
#   build.sh base|code-interpreter-v1 OUTDIR
#
# It installs Debian's packages, which needs root or user namespaces.
set -eu

die() {
	echo "build.sh: $*" >&2
	exit 1
}

[ $# -eq 2 ] || die "usage: build.sh base|code-interpreter-v1 OUTDIR"
name=$1 out=$2 here=$(dirname "$0")
[ ! -e "$out" ] || [ -e "$out/oci-layout" ] || die "$out is not an OCI layout; name another folder"

case $name in
base) recipes=base command= ;;
code-interpreter-v1) recipes="base $name" command="/usr/bin/python3 -I -m rekindle_interpreter" ;;
*) die "there is no image $name; choose base or code-interpreter-v1" ;;
esac

mkdir -p "$(dirname "$out")"
scratch=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

set --
for recipe in $recipes; do
	set -- "$@" --include="$(sed 's/#.*//' "$here/$recipe/packages.txt" | xargs)" \
		--customize-hook="sync-in '$here/$recipe' /mnt" \
		--customize-hook='chroot "$1" env -i PATH=/usr/sbin:/usr/bin sh -euc "cd /mnt; . ./customize.sh; rm -r /mnt/*"'
done
"$here/../../../deploy/debian.sh" bootstrap "$scratch/root.tar" --variant=apt "$@" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED' \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/info/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-include=/usr/share/man/man[1-9]'

image=$scratch/layout:latest
umoci init --layout "$scratch/layout"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$scratch/root.tar"
set --
for word in $command; do set -- "$@" --config.cmd="$word"; done
umoci config --image "$image" "$@" --config.user=user --config.workingdir=/home/user --config.env=LANG=C.UTF-8 \
	--config.env=PATH=/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umoci gc --layout "$scratch/layout"

# The server may run as another user.
chmod -R a+rX "$scratch/layout"
rm -rf "$out"
mv "$scratch/layout" "$out"
