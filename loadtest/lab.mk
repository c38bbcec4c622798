# `make test-kvm` tests the drivers that use KVM. See loadtest/lab/run.sh.

.PHONY: test-kvm

test-kvm: setup-test build build/kernel/version
	CGO_ENABLED=0 go test -c -o build/lab/ ./runner/driver/conformance ./runner/driver/firecracker
	loadtest/lab/run.sh build
