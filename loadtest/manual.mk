# Targets that check the manual, beyond what `make test` does.

NATS_CLI_VERSION := v0.5.0
NATS_CLI := $(CURDIR)/$(TOOLS)/natscli-$(NATS_CLI_VERSION)

.PHONY: nats-examples

# The nats command takes minutes to compile, so `make test` runs its examples only if it is on PATH.
nats-examples: setup-test build
	CGO_ENABLED=0 GOBIN="$(NATS_CLI)" go install github.com/nats-io/natscli/nats@$(NATS_CLI_VERSION)
	PATH="$(NATS_CLI):$$PATH" CGO_ENABLED=0 go test -count=1 -v -run TestReference/nats ./loadtest/reference
