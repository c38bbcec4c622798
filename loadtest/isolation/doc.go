// Package isolation tests, through the built program and in real VMs, that any
// image runs, that any code is contained, and that users are kept apart.
//
// The tests run in a network namespace with no way out. Where they cannot make
// one, guests aim only at loopback servers that the test has started.
// `make test-isolation` adds Chromium, and makes the floods and the queue ten times as long.
package isolation
