# `make test-backup` moves running processes to a fleet and back, and measures a backup of large stores.

.PHONY: test-backup

test-backup: setup-test build
	$(LARGE_TEST) ./loadtest/backup
