# A base image for tasks: Python, Node.js and the tools that generated code expects.
#
#   docker build -t rekindle-base - < deploy/Dockerfile
#   rekindle run docker-daemon:rekindle-base python -c 'print("hello")'
#
# It holds nothing of Rekindle's: the runner brings the init and the helper to any image.
FROM debian:trixie-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl git jq nodejs npm procps python3 python3-venv unzip \
    && rm -rf /var/lib/apt/lists/*

# Debian's own Python refuses `pip install`; a virtual environment on PATH takes it.
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    LANG=C.UTF-8

# Output reaches the logs at once, and download caches stay out of checkpoints.
ENV PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore \
    NPM_CONFIG_CACHE=/tmp/npm-cache

WORKDIR /workspace
CMD ["bash"]
