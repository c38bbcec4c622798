// Package data tests what becomes of a task's files, through the built program
// and in real VMs: checkpoints, uploads and their stores.
//
// The tests of size run small unless REKINDLE_TEST_LARGE is set.
package data
