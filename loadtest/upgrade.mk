# `make test-upgrade` builds the last release from the checkout's history, starts three
# hosts of it with tasks running, and upgrades them one at a time.

RELEASED := 70b7c22
RELEASED_DIR := build/released/$(RELEASED)

.PHONY: test-upgrade

test-upgrade: setup-test build $(RELEASED_DIR)/build/bin/rekindle
	RELEASED_REKINDLE="$(CURDIR)/$(RELEASED_DIR)/build/bin/rekindle" $(LARGE_TEST) -run TestAFleetIsUpgraded ./loadtest/compat

# It shares this build's download of the kernel, and needs no Firecracker.
$(RELEASED_DIR)/build/bin/rekindle: | build/kernel/version
	rm -rf $(RELEASED_DIR) && mkdir -p $(RELEASED_DIR)/build
	git archive $(RELEASED) | tar -x -C $(RELEASED_DIR)
	ln -s "$(CURDIR)/build/kernel" $(RELEASED_DIR)/build/kernel
	$(MAKE) -C $(RELEASED_DIR) --old-file setup --old-file build/firecracker-checked VERSION=$(RELEASED) build
