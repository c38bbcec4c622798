#!/bin/sh
# Writes server.yaml and runner.yaml from the Helm chart. Run it with `make manifests`.
#
#   render.sh OUTPUT_DIR
set -eu

for file in server.yaml runner.yaml; do
	manifest=$(helm template rekindle "$(dirname "$0")/../helm" --show-only "templates/$file" \
		--set image=rekindle,nats.enabled=false,redis.enabled=false)
	{
		echo "# Made from the Helm chart by \`make manifests\`."
		echo "$manifest" | sed '1d; /^# Source: /d'
	} >"${1:?usage: render.sh OUTPUT_DIR}/$file"
done
