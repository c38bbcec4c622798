// Package e2bsuite runs E2B's own SDKs against `rekindle dev`: a short test for `make test`, the
// Python SDK's tests for `make test-e2b`, and ours of the code interpreter and of JavaScript for
// `make test-e2b-interpreter`. The last two run in a network that has no way out.
package e2bsuite
