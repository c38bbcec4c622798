# `make bench` measures Rekindle against baselines in the same run. See docs/performance.md.

# BENCH picks benchmarks by name. BENCH_FLAGS=-short makes them a tenth of the size.
BENCH ?= .
BENCH_FLAGS ?=

.PHONY: bench

bench: setup-test build
	CGO_ENABLED=0 go test ./loadtest/bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h $(BENCH_FLAGS)
