# The S3 tests run against SeaweedFS, which Debian lacks and conda-forge has.
# Without weed or micromamba on PATH, they are skipped by name.

SEAWEEDFS_VERSION := 4.18
SEAWEEDFS := $(CURDIR)/$(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)

.PHONY: seaweedfs

test: export PATH := $(PATH):$(SEAWEEDFS)/bin
test-tools: seaweedfs

seaweedfs:
	@if command -v micromamba >/dev/null && ! command -v weed >/dev/null && [ ! -x "$(SEAWEEDFS)/bin/weed" ]; then \
		echo "setup: installing SeaweedFS $(SEAWEEDFS_VERSION)"; \
		micromamba create -q -y -p "$(SEAWEEDFS)" --override-channels -c conda-forge seaweedfs=$(SEAWEEDFS_VERSION) || { \
			rm -rf "$(SEAWEEDFS)"; echo "SeaweedFS was not installed; the S3 tests will be skipped" >&2; }; \
	fi
