id: market-report-42
image: python:3.13-slim
command: [python, crawl.py]
entrypoint: [tini, --]
workdir: /srv
user: "1000:1000"
env:
  PORT: 8080
  GREETING: Grüße, 世界 😀
files:
  crawl.py: {from: ./crawl.py}
  notes.txt: |
    first
    second
input:
  urls: ["https://example.com/?a=1&b=<2>"]
  seed: 123456789012345678901234567890
secrets: [LLM_API_KEY]
vcpus: 2
disk: 2GiB
memory: 128MiB
max_memory: 1.5GiB
on_oom: process
timeout: 1h30m
stall_timeout: 90s
stop_grace_period: 0s
retries: 0
retry_on_exit: [1, 75]
persist: [/srv]
checkpoint_every: 5m
snapshot_every: 10m
network:
  allow: [public, "*.wikipedia.org", "10.1.0.0/16:443"]
owner: ada
tags:
  team: research
queue: batch
