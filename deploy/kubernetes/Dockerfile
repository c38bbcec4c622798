# The image of servers and runners. Its context is a folder with the .deb of
# `make package`, and firecracker and jailer from the official release v1.16.1.
FROM debian:trixie-slim

RUN --mount=type=bind,target=/context apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /context/rekindle_*.deb tini \
    && install -m 755 /context/firecracker /context/jailer /usr/local/bin \
    && rm -rf /var/lib/apt/lists/*

ENTRYPOINT ["tini", "--", "rekindle"]
