// Package secrets tests secrets that are bound to hosts, with real programs in real
// VMs, through the built program and the Go client. The hosts are mock HTTPS servers.
//
// REKINDLE_TEST_LARGE=1 adds curl, git, Python and Node.js: see loadtest/secrets.mk.
package secrets
