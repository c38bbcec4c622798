// Package layout says where things are inside a guest. It imports nothing, so
// that the helper can share it and stay small.
package layout

// The files that a task is given.
const (
	Dir    = "/run/rekindle"
	Input  = Dir + "/input.json"
	State  = Dir + "/state"
	Socket = Dir + "/api.sock"

	// Bin holds the helper. SystemBin, which is on nearly every PATH, holds a link to it.
	Bin       = Dir + "/bin"
	SystemBin = "/usr/bin"
	Helper    = "rekindle"
)

// DraftPrefix starts the name of a file that is still being uploaded. Checkpoints leave those out.
const DraftPrefix = ".rekindle-draft-"

// SavedRecord is the PAX record that marks a tar of another task's files.
const SavedRecord = "REKINDLE.saved"
