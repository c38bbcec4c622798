# Reads the pages in sites.txt, and waits for approval of its report. docs/workflows.md is the guide.
id: planner
image: alpine
command: sh planner.sh
memory: 64MiB
files:
  planner.sh: {from: planner.sh}
  reader.yaml: {from: reader.yaml}
  sites.txt: {from: sites.txt}
webhook: http://127.0.0.1:8000/done
