// Package secrets reads a task's secrets from the runner's folder, and keeps
// their values out of what the task reports.
package secrets

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Dir holds NAME for everyone, and OWNER/NAME for one owner. Empty is no folder.
type Dir string

// Load reads secrets by name. The owner's own win over everyone's.
func (d Dir) Load(owner string, names []string) (map[string]string, error) {
	values := make(map[string]string, len(names))
	for _, name := range names {
		value, err := d.read(owner, name)
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", name, err)
		}
		values[name] = value
	}
	return values, nil
}

func (d Dir) read(owner, name string) (string, error) {
	if d == "" {
		return "", errors.New("unknown: set it with `rekindle secret set`, or give the runner a --secrets-dir")
	}
	if !isElement(owner) || !isElement(name) {
		return "", errors.New("not a valid name")
	}
	for _, path := range []string{filepath.Join(string(d), owner, name), filepath.Join(string(d), name)} {
		data, err := os.ReadFile(path)
		// An owner's folder and a shared secret can have the same name.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) {
			continue
		}
		switch {
		case err != nil:
			return "", fmt.Errorf("the runner cannot read it: %w", errors.Unwrap(err)) // without the host's path
		case len(data) > schemas.MaxSecretBytes || bytes.IndexByte(data, 0) >= 0:
			return "", errors.New("its file must be text of at most 64 KiB")
		}
		// Editors add a byte-order mark and a final newline; neither is part of a key.
		text := strings.TrimPrefix(string(data), "\ufeff")
		return strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r"), nil
	}
	return "", fmt.Errorf("unknown: it was not set with `rekindle secret set`, and the runner's --secrets-dir has neither %s nor %s/%[1]s", name, owner)
}

func isElement(name string) bool { return filepath.IsLocal(name) && filepath.Base(name) == name }
