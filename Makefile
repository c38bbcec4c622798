# Start with `make demo` or `make test`. Both install what the machine lacks.

PREFIX ?= /usr/local
# Not every shell expands the tilde in PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
VERSION ?= $(shell git describe --always --dirty 2>/dev/null || echo devel)
LINT_VERSION := 2.12.2
GOTESTSUM_VERSION := v1.13.0

TEST_PACKAGES ?= ./...
# The lint runs vet.
TEST_FLAGS ?= -vet=off -timeout 15m

MODULE := github.com/rekindle-vm/rekindle
BIN := build/bin
SHARE := build/share/rekindle
PARTS := build/parts
TOOLS := build/tools
# The guest's kernel: the tuned one once `make kernel` has built it, or else Debian's.
KERNEL ?= $(if $(wildcard build/kernel-tuned/version),build/kernel-tuned,build/kernel)

# Compiling takes a quarter less time with no debugger's tables, and with one thread for each
# package. Stack traces and profiles do not need the tables; `make GOFLAGS=` keeps them.
# Without the checkout's path, a second checkout finds all that the first has compiled.
ifeq ($(origin GOFLAGS),undefined)
# The variable hides what `go env -w` has set, so that is repeated in it.
export GOFLAGS := $(shell go env GOFLAGS 2>/dev/null) -trimpath -gcflags=all=-dwarf=false -ldflags=-w
endif
export GO19CONCURRENTCOMPILATION ?= 0
# The Go tools get more memory, to spend less time collecting it.
ROOMY := GOGC=300
GO_BUILD := CGO_ENABLED=0 $(ROOMY) go build
# Without a revision stamp, a commit that leaves the guest alone does not rebuild it.
GUEST_BUILD := GOOS=linux $(GO_BUILD) -buildvcs=false -ldflags='-s -w'

LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
GOTESTSUM := $(TOOLS)/gotestsum-$(GOTESTSUM_VERSION)/gotestsum

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.PHONY: setup setup-test guest kernel build install demo lint test compile test-tools test-image test-go test-race test-bulk test-others clean FORCE

setup:
	@deploy/setup.sh

setup-test: setup
	@deploy/setup.sh test

guest: $(SHARE)/vmlinux $(SHARE)/initramfs

kernel: build/kernel-source/Makefile
	@deploy/setup.sh kernel
	deploy/guest.sh compile $(<D) build/kernel-tuned guest/kernel/config
	$(MAKE) guest

build: guest $(SHARE)/research/index.json build/firecracker-checked
	$(GO_BUILD) -buildvcs=false -ldflags='$(if $(GOFLAGS),-w) -X main.version=$(VERSION)' -o $(BIN)/rekindle ./cmd/rekindle

# Under sudo Go is often off the PATH; then what `make` built is installed as it is.
install: $(if $(shell command -v go),build)
	install -D -m 755 $(BIN)/rekindle "$(DESTDIR)$(PREFIX)/bin/rekindle"
	rm -rf "$(DESTDIR)$(PREFIX)/share/rekindle/research"
	find $(SHARE)/vmlinux $(SHARE)/initramfs $(SHARE)/research -type f | while read -r file; do \
		install -D -m 644 "$$file" "$(DESTDIR)$(PREFIX)/$${file#build/}" || exit; \
	done

demo: build
	$(BIN)/rekindle demo

# The linter's cache holds the paths of the checkout that filled it, so each path has its own. Like Go's, it outlasts the checkout.
RUN_LINT := GOLANGCI_LINT_CACHE="$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rekindle-lint$(CURDIR)" CGO_ENABLED=0 $(ROOMY) nice "$(CURDIR)/$(LINT)" run --allow-serial-runners ./...
lint: $(LINT)
	$(RUN_LINT)

# Installing waits for the network and many tests wait for timers, so each step is several jobs side by side.
test:
	@$(MAKE) --no-print-directory --jobs 2 compile test-tools
	@$(MAKE) --no-print-directory --jobs 3 --keep-going test-go test-image lint

# These take turns, and the lint has the processor time that they leave.
test-go:
	@$(MAKE) --no-print-directory --keep-going IN_TURN=1 test-race test-bulk test-others

ifdef IN_TURN
.NOTPARALLEL:
endif

compile:
	@CGO_ENABLED=0 $(ROOMY) go list -export ./... >/dev/null

test-tools: setup-test build/kernel/version $(LINT) $(GOTESTSUM)

test-image:
	@CGO_ENABLED=0 go run ./runner/image/imagetest/bootstrap

# gotestsum ends with the name and the reason of each skipped or failed test.
run-tests = $(if $(strip $2),$(ROOMY) $1 $(TEST_FLAGS) -exec 'env -u GOGC' $2)
GO_TEST := $(GOTESTSUM) --format pkgname --
# The race detector watches the packages whose goroutines share state, and through them all that they call.
RACE_TESTS := $(addprefix $(MODULE)/,guest/% jobs/budget runner runner/%)
# These move much data, which the detector makes many times dearer, through code that others have it watch.
BULK_PACKAGES := $(addprefix $(MODULE)/,runner runner/driver/conformance)
BULK_TESTS := ^TestConformance$$/^(Increments|FreedMemory)$$|SlowReader|StalledReader|OutputPastTheCap|OwnOldestOutput|LongestSleeper|FilesDoNotFit|MakesWayForACheckpoint|CopiesAnImage
# These start first, so that none of them is left running alone at the end.
SLOW_TESTS := $(addprefix $(MODULE)/,checkpoint/s3store jobs $(addprefix loadtest/,chaos clients dashboard data e2bsuite e2e isolation sandboxes))
TESTED = $(or $(shell go list $(TEST_PACKAGES)),$(error TEST_PACKAGES matches no package))
# Without inlining, the second compilation is quicker. Compression would be much slower if it were watched.
RACE := -race -gcflags='all=-dwarf=false -l' -gcflags='github.com/klauspost/compress/...=-dwarf=false -race=false'

# Clearing the detector's memory in place is a quarter cheaper than mapping it anew.
test-race: build
	@$(call run-tests,CGO_ENABLED=1 GORACE='atexit_sleep_ms=0 clear_shadow_mmap_threshold=67108864' $(GO_TEST) $(RACE) -skip '$(BULK_TESTS)',$(filter $(RACE_TESTS),$(TESTED)))

test-bulk: build
	@$(call run-tests,CGO_ENABLED=0 $(GO_TEST) -run '$(BULK_TESTS)',$(filter $(BULK_PACKAGES),$(TESTED)))

test-others: build
	@$(call run-tests,CGO_ENABLED=0 $(GO_TEST) -p $$(($$(nproc) + 2)),$(filter $(SLOW_TESTS),$(TESTED)) $(filter-out $(RACE_TESTS) $(SLOW_TESTS),$(TESTED)))

clean:
	rm -rf build

build/kernel/version: | setup
	$(if $(KERNEL_DEB),,deploy/debian.sh run) deploy/guest.sh fetch $(@D)

build/kernel-source/Makefile: | setup
	$(if $(KERNEL_SOURCE_DEB),,deploy/debian.sh run) deploy/guest.sh source $(@D)

# This keeps a text in the target, which so changes only when the text does.
remember = mkdir -p $(@D) && echo $1 | cmp -s - $@ || echo $1 >$@

$(PARTS)/kernel: FORCE
	@$(call remember,$(KERNEL))

$(SHARE)/vmlinux: $(KERNEL)/version $(PARTS)/kernel deploy/guest.sh
	deploy/guest.sh vmlinux $(KERNEL) $@

$(SHARE)/initramfs: $(KERNEL)/version $(PARTS)/kernel deploy/guest.sh guest/kernel/modules $(PARTS)/rekindle-init $(PARTS)/rekindle-helper
	deploy/guest.sh initramfs $(KERNEL) $@ $(PARTS)/rekindle-init $(PARTS)/rekindle-helper

# Firecracker is of use only where KVM boots a guest, which takes the kernel to find out.
# A build goes on without it. A try may take half a minute or ask for a password, so the
# next is on another day, after a reboot, or when the user's groups have changed.
build/firecracker-checked: $(PARTS)/host deploy/install-firecracker.sh | $(SHARE)/vmlinux
	@deploy/install-firecracker.sh --keep $(SHARE)/vmlinux || true
	@touch $@

$(PARTS)/host: FORCE
	@$(call remember,$(shell date +%F; id -G; cat /proc/sys/kernel/random/boot_id))

$(SHARE)/research/index.json: $(PARTS)/rekindle-research $(PARTS)/mkimage
	$(PARTS)/mkimage $< $(@D)

# Go knows best what is stale, but touches its output even when nothing is.
# Copying only a changed program spares whatever is made from it.
$(PARTS)/rekindle-%: FORCE
	$(GUEST_BUILD) -o $(PARTS)/latest/ ./cmd/$(@F)
	@cmp -s $(PARTS)/latest/$(@F) $@ || cp -f $(PARTS)/latest/$(@F) $@

$(PARTS)/mkimage: FORCE
	$(GO_BUILD) -buildvcs=false -o $(PARTS)/latest/ ./jobs/research/mkimage
	@cmp -s $(PARTS)/latest/$(@F) $@ || cp -f $(PARTS)/latest/$(@F) $@

# Compiling the linter takes minutes, so take conda-forge's build where micromamba is.
$(LINT):
	command -v micromamba >/dev/null && \
		micromamba create -q -y -p "$(CURDIR)/$(@D:/bin=)" --no-deps --override-channels -c conda-forge golangci-lint=$(LINT_VERSION) || \
		CGO_ENABLED=0 GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

$(TOOLS)/gotestsum-%/gotestsum:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/$(@D)" go install gotest.tools/gotestsum@$*

-include loadtest/*.mk
