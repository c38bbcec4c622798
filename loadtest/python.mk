# The Python package's part of `make lint` and `make test`. Its tools need Python 3.11 or later,
# which Ubuntu 22.04 has only under that name.
# PYTEST_ADDOPTS="-k mcp" runs some of the tests.

PYTHON ?= $(shell python3 -c 'import tomllib' 2>/dev/null && echo python3 || echo python3.11)
VENV := build/python
PYTHON_SOURCES := jobs/python/pyproject.toml $(wildcard jobs/python/src/*/*.py)

.PHONY: lint-python test-python

lint: lint-python

# Its tests run with the Go ones, from loadtest/clients.
test-tools: $(VENV)/package-installed

lint-python: $(VENV)/tools-installed
	$(VENV)/bin/ruff check --no-cache jobs/python
	$(VENV)/bin/ruff format --no-cache --check jobs/python
	cd jobs/python && "$(CURDIR)/$(VENV)/bin/python" -m mypy --cache-dir "$(CURDIR)/$(VENV)/mypy-cache"

test-python: build $(VENV)/package-installed
	CGO_ENABLED=0 go test -count=1 -v -run TestClients/Python ./loadtest/clients

$(VENV)/tools-installed: jobs/python/requirements-dev.txt | setup-test
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@

# The tests import what pip installs, as a user would, and not the sources.
$(VENV)/package-installed: $(VENV)/tools-installed $(PYTHON_SOURCES)
	$(VENV)/bin/python -m pip install --quiet --no-build-isolation --no-deps --force-reinstall ./jobs/python
	@touch $@
