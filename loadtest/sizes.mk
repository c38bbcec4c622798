# `make test-large` runs at full size what `make test` runs small: outages of a
# minute, the planner example with a kill at each stage, the demo on gVisor, a 2 GiB workspace, 20,000 files,
# 1,000 checkpoints, 50 snapshots, 1,100 tasks that back off, 10,000 followers,
# and sandboxes that fill 2 GiB. `make test-crowd` has 270 of them fill 14 GiB. See docs/performance.md.

LARGE_TEST := REKINDLE_TEST_LARGE=1 CGO_ENABLED=0 go test -count=1 -v -timeout 2h

.PHONY: test-large test-outages test-sizes test-crowd

test-large: test-outages test-sizes

test-outages: setup-test build
	$(LARGE_TEST) -run TestAnOutageCostsNoAttempt ./runner
	$(LARGE_TEST) -run 'TestThePlannerExample|TestDemoOnGVisor' ./loadtest/e2e

test-sizes: export PATH := $(PATH):$(SEAWEEDFS)/bin
test-sizes: setup-test build seaweedfs
	$(LARGE_TEST) -p 1 ./checkpoint/... ./loadtest/data
	$(LARGE_TEST) -run 'TestFreshTasks|TestConformance/Increments' ./runner ./runner/driver/conformance

test-crowd: setup-test build
	REKINDLE_TEST_CROWD=1 $(LARGE_TEST) -run TestAWholeHost ./loadtest/data
