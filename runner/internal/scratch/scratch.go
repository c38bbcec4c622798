// Package scratch makes files that have no name, so that not even a crash leaves them behind.
package scratch

import (
	"errors"
	"os"
)

// File creates an empty file on dir's file system. It is gone once it is closed.
func File(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
