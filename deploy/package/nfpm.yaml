# build.sh runs nfpm in a folder whose usr/ holds all that is to be installed.
name: rekindle
version: ${VERSION}
version_schema: none
arch: amd64
section: admin
maintainer: ${MAINTAINER}
description: |
  run long tasks in microVMs, and resume them when they die
  Rekindle boots a microVM for each task from any OCI image, grows its memory,
  and continues it from a snapshot if its host dies. The same VMs serve as sandboxes.
depends: [ca-certificates, e2fsprogs, passwd, qemu-system-x86]
# Only `rekindle dev` and `rekindle demo` start a Redis of their own.
recommends: ["redis-server (>= 5:7) | valkey-server"]
contents:
  - {src: usr, dst: /usr, type: tree}
scripts:
  postinstall: postinst
  preremove: prerm
deb:
  compression: gzip
