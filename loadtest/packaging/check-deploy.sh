#!/bin/sh
# Validates the files in deploy/, with no engine, cluster or running systemd.
# Run it with `make check-deploy`.
#
#   check-deploy.sh KUBERNETES_VALIDATE
set -eu

for tool in systemd-analyze docker-compose kubectl helm; do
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

helm lint --quiet --strict deploy/helm --set image=rekindle
for values in nats.enabled=true nats.enabled=false redis.enabled=false \
	'server.args={--retention=24h},runner.args={--overcommit=2},runner.tolerations[0].operator=Exists,imagePullSecrets[0].name=login,nats.volume.storageClassName=fast'; do
	helm template rekindle deploy/helm --set "image=rekindle,$values" >"$work/chart.yaml"
	"$1" --strict --quiet "$work/chart.yaml"
done
deploy/kubernetes/render.sh "$work"
for file in server.yaml runner.yaml; do
	diff -u "deploy/kubernetes/$file" "$work/$file" || { echo "check-deploy: run make manifests" >&2 && exit 1; }
done
echo "ok  Helm chart"
