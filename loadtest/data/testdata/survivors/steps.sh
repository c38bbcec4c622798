# steps calls its argument with each number and value, until the API is done.
me=$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')
ask() { curl -sf --retry 100 --retry-all-errors --retry-delay 1 "$API/$1&me=$me"; }
steps() {
	n=0
	while value=$(ask "step?n=$n") && [ "$value" != done ]; do
		"$1" "$n" "$value"
		n=$((n + 1))
	done
}
