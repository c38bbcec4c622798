# Every line is safe to repeat, so this needs no checkpoint.
set -eu

# The site is the key: spawning it again returns the same reader.
while read -r site; do
	id=$({ cat reader.yaml; echo "env: {SITE: '$site'}"; } | rekindle spawn "$site" -)
	echo "$id $site"
done <sites.txt >readers.txt

# One site that is down should not cost the whole report.
rekindle wait $(cut -d ' ' -f 1 readers.txt) || true

while read -r id site; do
	rekindle fetch "$id" title.txt . || echo "(could not be read)" >title.txt
	echo "$site: $(cat title.txt)"
done <readers.txt >report.txt
cat report.txt

approval=$(rekindle receive --timeout 7d approval)
rekindle result "{\"approval\": $approval}"
