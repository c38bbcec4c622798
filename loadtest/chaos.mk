# `make chaos` and `make soak` run a fleet under faults. See `go doc ./loadtest/chaos`.

# SEED repeats a run's tasks and faults. DRIVER is for the runs in real VMs.
SEED ?=
DRIVER ?= qemu-tcg
DURATION ?= 2h
REST ?= 0s

UNDER_FAULTS := REKINDLE_DATA_DIR="$(CURDIR)/$(SHARE)" CGO_ENABLED=0 go run
SEEDED := $(if $(SEED),-seed $(SEED))

.PHONY: chaos chaos-sim chaos-vms chaos-long test-checker test-host-loss soak

chaos: chaos-sim chaos-vms

chaos-sim: setup
	$(UNDER_FAULTS) ./loadtest/chaos/cmd/chaos $(SEEDED) -tasks 2000 -faults 200 -driver sim

chaos-vms: setup guest
	$(UNDER_FAULTS) ./loadtest/chaos/cmd/chaos $(SEEDED) -tasks 50 -faults 20 -driver $(DRIVER)

# Eight seeds of 250 faults. A fleet mostly waits for elections, so four share the machine.
chaos-long: setup
	$(UNDER_FAULTS) ./loadtest/chaos/cmd/chaos $(SEEDED) -tasks 500 -faults 250 -runs 8 -parallel 4 -driver sim

# Runners that are broken on purpose must fail the checks.
test-checker: setup
	REKINDLE_TEST_LARGE=1 CGO_ENABLED=0 go test -count=1 -v -run TestTheChecker ./loadtest/chaos

test-host-loss: setup
	REKINDLE_TEST_LARGE=1 CGO_ENABLED=0 go test -count=1 -v -timeout 30m -run 'TestThreeHosts|TestAPromoted|TestAStray' ./loadtest/chaos

soak: setup guest $(SHARE)/research/index.json
	$(UNDER_FAULTS) ./loadtest/soak $(SEEDED) -duration $(DURATION) -rest $(REST) -driver $(DRIVER)
