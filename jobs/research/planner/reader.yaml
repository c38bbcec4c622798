# The planner adds SITE. The image, the memory and the network are the planner's.
command: |
  set -e
  timeout 60 wget -q -O page.html "$SITE"
  sed -n 's|.*<title>\([^<]*\)</title>.*|\1|p' page.html | head -n 1 >title.txt
retry_on_exit: true
