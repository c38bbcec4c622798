// Package isolation tests, through the built program and in real VMs, that any
// image runs, that any code is contained, and that users are kept apart.
//
// The tests run in a network namespace with no way out. Where they cannot make
// one, guests aim only at loopback servers that the test has started.
// `make test-isolation` adds Chromium, and makes the floods and the queue ten times as long.
//
// Misbehaving tasks run beside one that must succeed on its first attempt. The tests
// also search every NATS message, Redis command, API reply, span and log line for the
// values of secrets. Each parser of untrusted input has a fuzzer of its own:
//
//	go test ./guest/proto -fuzz Guard                     # also Receive
//	go test ./runner/vm -run '^$' -fuzz Events
//	go test ./runner/network -fuzz Frames                 # also Query
//	go test ./checkpoint/tree -fuzz Decoder
//	go test ./checkpoint -fuzz Save
//	go test ./runner/image/internal/rootfs -fuzz Apply
//	go test ./schemas -fuzz ParseTasks
package isolation
