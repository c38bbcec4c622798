# All of the dashboard's tests in each browser, with those that are too slow for `make test`:
# real daemons and VMs, a registry, a drain, HTTPS and nginx.

.PHONY: test-dashboard test-firefox screenshots

test-dashboard: setup-test build
	@deploy/setup.sh dashboard
	REKINDLE_TEST_LARGE=1 CGO_ENABLED=0 go test -count=1 -v -timeout 30m ./loadtest/dashboard

# Ubuntu has no firefox-esr. There, give test-dashboard a Firefox that is not a snap, in REKINDLE_TEST_BROWSER.
test-firefox:
	@deploy/setup.sh firefox
	REKINDLE_TEST_BROWSER=firefox-esr $(MAKE) test-dashboard

screenshots:
	mkdir -p build/screenshots
	REKINDLE_TEST_SCREENSHOTS="$(CURDIR)/build/screenshots" $(MAKE) test-dashboard
