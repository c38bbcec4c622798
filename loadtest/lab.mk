# `make test-kvm` tests the drivers that use KVM. See loadtest/lab/run.sh.
# `make test-hosts` follows the manual on an emulated host with systemd. See loadtest/lab/hosts.sh.

.PHONY: test-kvm test-hosts

test-kvm: setup-test build build/kernel/version
	CGO_ENABLED=0 go test -c -o build/lab/ ./runner/driver/conformance ./runner/driver/firecracker
	loadtest/lab/run.sh build

# Make reads this file before package.mk, so a recipe builds the two packages.
test-hosts: setup-test
	@deploy/setup.sh hosts
	$(MAKE) package VERSION=1.0.0 DIST=build/lab/first
	$(MAKE) package VERSION=1.0.1 DIST=build/lab/next
	CGO_ENABLED=0 go build -buildvcs=false -o build/lab/nats-server github.com/nats-io/nats-server/v2
	loadtest/lab/hosts.sh build
