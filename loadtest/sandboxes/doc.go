// Package sandboxes tests sandboxes in real VMs, through the built program, the
// Go client and plain HTTP.
//
// REKINDLE_TEST_LARGE=1 copies 1 GiB in place of a few MiB, and adds PostgreSQL:
// see loadtest/sandboxes.mk.
package sandboxes
