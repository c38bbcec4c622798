# `make test-isolation` runs the isolation tests at full size, with Chromium and Node.js. See docs/guarantees.md.

.PHONY: test-isolation

test-isolation: setup-test build
	REKINDLE_TEST_LARGE=1 CGO_ENABLED=0 go test -count=1 -v -timeout 1h ./loadtest/isolation
