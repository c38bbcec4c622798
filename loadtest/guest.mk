# Real software in a guest, which is too slow for `make test`: Docker and Podman, FUSE and NFS
# servers, and the JVM. The images are made of Debian's packages, and kept in build/rootfs.

.PHONY: test-guest

test-guest: setup-test build
	CGO_ENABLED=0 REKINDLE_TEST_LARGE=1 go test -count=1 -v -timeout 45m -run '^TestGuest' ./loadtest/sandboxes
