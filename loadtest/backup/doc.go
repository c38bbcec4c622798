// Package backup tests `rekindle backup` and `rekindle restore` as an operator uses them, with tasks running.
//
// `make test-backup` adds the slow tests: a move to a fleet and back, and large stores.
package backup
