# The images that E2B's SDKs ask for by name, and the tests of E2B's protocol that are too slow for `make test`.
#
#   make e2b-images            builds them, and names them on the running server; E2B_IMAGES=base does one
#   make test-e2b              runs the tests of E2B's Python SDK; E2B_ASYNC=1 adds their async twins
#   make test-e2b-interpreter  tests the code interpreter's image, and the JavaScript SDKs, which need Node 20
#
# PYTEST_ADDOPTS="-k pty" runs some of the tests.

E2B_IMAGES ?= base code-interpreter-v1
E2B_SOURCE ?= https://github.com/e2b-dev/E2B
# Version 2.45.1 of the Python SDK.
E2B_COMMIT := b8029973aa7da5f741f7bb1a9f833b38a0885438

E2B := build/e2b
E2B_RECIPES := jobs/e2b/images
E2B_CHECKOUT := $(E2B)/source-$(E2B_COMMIT)
E2B_SDK := $(E2B_CHECKOUT)/packages/python-sdk
E2B_TEST := CGO_ENABLED=0 go test -count=1 -v -timeout 0 ./loadtest/e2bsuite

.PHONY: e2b-images setup-e2b test-e2b test-e2b-interpreter lint-e2b

e2b-images: build $(E2B_IMAGES:%=$(E2B)/%/index.json)
	for name in $(E2B_IMAGES); do $(BIN)/rekindle image set $$name "oci:$(CURDIR)/$(E2B)/$$name" || exit; done

setup-e2b: setup
	@deploy/setup.sh e2b

$(E2B)/%/index.json: $(E2B_RECIPES)/build.sh $(wildcard $(E2B_RECIPES)/base/*) | setup-e2b
	$< $* $(@D)

$(E2B)/code-interpreter-v1/index.json: $(wildcard $(addprefix $(E2B_RECIPES)/code-interpreter-v1/,*.* */*.py))

test-e2b: build $(E2B)/base/index.json $(E2B)/sdk-venv/installed
	REKINDLE_TEST_E2B_SDK="$(CURDIR)/$(E2B_SDK)" REKINDLE_TEST_E2B_ASYNC=$(E2B_ASYNC) $(E2B_TEST) -run '^TestSDK$$'

test-e2b-interpreter: build $(E2B)/base/index.json $(E2B)/code-interpreter-v1/index.json $(E2B)/interpreter-venv/installed $(E2B)/javascript/sdk.test.mjs
	REKINDLE_TEST_E2B_INTERPRETER=1 $(E2B_TEST) -run '^TestInterpreter$$'

lint: lint-e2b

test-tools: $(E2B)/interpreter-venv/installed

# Make reads this file before python.mk, which defines VENV.
lint-e2b: build/python/tools-installed $(E2B)/interpreter-venv/installed
	$(VENV)/bin/ruff check --no-cache --config $(E2B_RECIPES)/pyproject.toml $(E2B_RECIPES) loadtest/e2bsuite
	$(VENV)/bin/ruff format --no-cache --config $(E2B_RECIPES)/pyproject.toml --check $(E2B_RECIPES) loadtest/e2bsuite
	$(VENV)/bin/python -m mypy --config-file $(E2B_RECIPES)/pyproject.toml --cache-dir $(E2B)/mypy-cache \
		--python-executable $(E2B)/interpreter-venv/bin/python $(E2B_RECIPES) loadtest/e2bsuite

$(E2B_SDK)/pyproject.toml: | setup-e2b
	rm -rf $(E2B_CHECKOUT)
	git init --quiet $(E2B_CHECKOUT)
	git --git-dir $(E2B_CHECKOUT)/.git fetch --quiet --depth 1 "$(E2B_SOURCE)" $(E2B_COMMIT)
	git -C $(E2B_CHECKOUT) checkout --quiet $(E2B_COMMIT)

$(E2B)/sdk-venv/installed: loadtest/e2bsuite/requirements.txt $(E2B_SDK)/pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $< ./$(E2B_SDK)
	@touch $@

$(E2B)/interpreter-venv/installed: $(E2B_RECIPES)/requirements-dev.txt | setup-test
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@

$(E2B)/javascript/sdk.test.mjs: $(wildcard loadtest/e2bsuite/javascript/*)
	mkdir -p $(@D) && cp loadtest/e2bsuite/javascript/package.json $(@D)
	npm install --silent --ignore-scripts --prefix $(@D)
	cp loadtest/e2bsuite/javascript/sdk.test.mjs $@
