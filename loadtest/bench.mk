# `make bench` measures Rekindle against baselines in the same run. See docs/performance.md.

# BENCH picks benchmarks by name. BENCH_FLAGS=-short makes them a tenth of the size.
BENCH ?= .
BENCH_FLAGS ?=

# The other engines' servers come from conda-forge. Without them on PATH or micromamba, their rows are left out by name.
ENGINES := $(CURDIR)/$(TOOLS)/engines

.PHONY: bench bench-kvm bench-programs engines lint-peers

bench: bench-programs engines
	PATH="$$PATH:$(ENGINES)/bin" CGO_ENABLED=0 go test ./loadtest/bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h $(BENCH_FLAGS)

# The benchmarks of a VM's start, on a host with KVM that is emulated if need be. See loadtest/lab/run.sh.
bench-kvm: bench-programs build/kernel/version
	CGO_ENABLED=0 go test -c -o build/lab/ ./loadtest/bench
	LAB_BENCH='Create|Density' loadtest/lab/run.sh build

bench-programs: setup-test build
	$(GO_BUILD) -o build/lab/ ./loadtest/bench/probe

engines:
	@if command -v micromamba >/dev/null && [ ! -d "$(ENGINES)" ]; then \
		micromamba create -q -y -p "$(ENGINES)" --override-channels -c conda-forge temporalio-cli=1.7.0 postgresql=18; \
	fi

lint: lint-peers

lint-peers: $(LINT)
	cd loadtest/bench/peers && $(RUN_LINT)
