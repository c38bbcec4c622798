// Package compat checks that this version can take over the data of every earlier one.
//
// Each archive in testdata is the data folder of a `rekindle dev` that was stopped
// with work in it. Before a release, add its own, and never change an old one:
//
//	make build && go test ./loadtest/compat -write VERSION
//
// Write it with the oldest Redis that is supported, since none reads a newer one's files.
//
// `make test-upgrade` also upgrades a running fleet of the last release, one host at a time.
package compat
