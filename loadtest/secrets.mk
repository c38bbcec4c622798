# `make test-secrets` adds the tests of secrets that are too slow for `make test`: curl, git,
# Node.js, and Python with the OpenAI and Anthropic SDKs. They take gVisor where that works.

GUEST_PACKAGES := build/secrets/python

.PHONY: test-secrets lint-secrets

test-secrets: setup-test build $(GUEST_PACKAGES)/installed
	CGO_ENABLED=0 REKINDLE_TEST_LARGE=1 REKINDLE_TEST_PYTHON_PACKAGES="$(CURDIR)/$(GUEST_PACKAGES)" \
		go test -count=1 -v -timeout 30m ./loadtest/secrets

# The guest's image is of this machine's Debian, so they are installed for Debian's Python.
$(GUEST_PACKAGES)/installed: loadtest/secrets/requirements.txt | setup-test
	rm -rf $(@D)
	/usr/bin/python3 -m venv --clear $(@D)-venv
	$(@D)-venv/bin/python -m pip install --quiet --target $(@D) --requirement $<
	@touch $@

lint: lint-secrets

lint-secrets: $(VENV)/tools-installed
	$(VENV)/bin/ruff check --no-cache --config jobs/python/pyproject.toml loadtest/secrets
	$(VENV)/bin/ruff format --no-cache --config jobs/python/pyproject.toml --check loadtest/secrets
