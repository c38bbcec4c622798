# The sandbox tests that are too slow for `make test`: a copy of 1 GiB each way, a sleep with no template,
# what saving a busy sandbox costs, and PostgreSQL with pgvector, which micromamba installs from conda-forge.

POSTGRES := $(CURDIR)/$(TOOLS)/postgres

.PHONY: test-sandboxes-large

test-sandboxes-large: setup-test build $(POSTGRES)/bin/psql
	CGO_ENABLED=0 REKINDLE_TEST_LARGE=1 REKINDLE_TEST_POSTGRES="$(POSTGRES)" \
		go test -count=1 -v -timeout 30m -run 'TestPsql|TestACloneCanSleep|TestSavingUnderLoad|TestOneSandbox/LargeFile' ./loadtest/sandboxes

$(POSTGRES)/bin/psql:
	micromamba create -q -y -p "$(POSTGRES)" --override-channels -c conda-forge postgresql pgvector
