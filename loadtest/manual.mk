# Targets that check or illustrate the manual, beyond what `make test` does.

NATS_CLI_VERSION := v0.5.0
NATS_CLI := $(CURDIR)/$(TOOLS)/natscli-$(NATS_CLI_VERSION)

.PHONY: screenshots nats-examples

screenshots: setup-test build
	mkdir -p build/screenshots
	REKINDLE_TEST_LARGE=1 REKINDLE_TEST_SCREENSHOTS="$(CURDIR)/build/screenshots" CGO_ENABLED=0 go test -count=1 ./loadtest/dashboard

# The nats command takes minutes to compile, so `make test` runs its examples only if it is on PATH.
nats-examples: setup-test build
	CGO_ENABLED=0 GOBIN="$(NATS_CLI)" go install github.com/nats-io/natscli/nats@$(NATS_CLI_VERSION)
	PATH="$(NATS_CLI):$$PATH" CGO_ENABLED=0 go test -count=1 -v -run TestReference/nats ./loadtest/reference
