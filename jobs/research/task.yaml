# Put your own pages under urls, and with `rekindle dev` running:
#
#   rekindle submit jobs/research/task.yaml
id: my-research
image: oci:/usr/local/share/rekindle/research  # where `make install` puts it
memory: 128MiB
stall_timeout: 5m
input:
  urls:
    - https://en.wikipedia.org/wiki/Out_of_memory
    - https://en.wikipedia.org/wiki/Application_checkpointing
network:
  allow: ["*.wikipedia.org:443"]
