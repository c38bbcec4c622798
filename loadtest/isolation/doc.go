// Package isolation tests, through the built program and in real VMs, that any
// image runs, that any code is contained, and that users are kept apart.
//
// The tests run in a network namespace with no way out. Where they cannot make
// one, guests aim only at loopback servers that the test has started.
// REKINDLE_TEST_LARGE=1 adds Chromium, and makes the floods ten times as long.
package isolation
