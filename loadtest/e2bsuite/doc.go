// Package e2bsuite runs E2B's own Python SDKs against `rekindle dev`: the SDK's
// tests for `make test-e2b`, and ours of the code interpreter's image for
// `make test-e2b-interpreter`. Both run in a network that has no way out.
package e2bsuite
