#!/bin/sh
# Validates the files in deploy/, with no engine, cluster or running systemd.
# Run it with `make check-deploy`.
#
#   check-deploy.sh KUBERNETES_VALIDATE
set -eu

for tool in systemd-analyze docker-compose kubectl; do
	command -v "$tool" >/dev/null || { echo "check-deploy: $tool is not on PATH" >&2 && exit 1; }
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A program must exist where a unit names it. A misspelt key is only a warning, so any output fails.
for unit in deploy/systemd/*.service; do
	sed "s|^ExecStart=[a-z-]*|ExecStart=/bin/true|" "$unit" >"$work/${unit##*/}"
done
systemd-analyze verify "$work"/*.service >"$work/said" 2>&1 || echo "systemd-analyze failed" >>"$work/said"
! grep . "$work/said" || exit 1
echo "ok  systemd units"

STORE_PASSWORD=example docker-compose --file deploy/compose.yaml config --quiet
echo "ok  Compose file"

kubectl kustomize deploy/kubernetes >"$work/all.yaml"
"$1" --strict "$work/all.yaml"
echo "ok  Kubernetes manifests"
