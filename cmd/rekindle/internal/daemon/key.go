package daemon

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

const minKey, maxKey = 32, 4 << 10

// readKeyFiles reads --key-file, if there is one, and each --old-key-file.
func (d *Daemon) readKeyFiles(context.Context) (err error) {
	for _, path := range d.cfg.OldKeyFiles {
		key, err := readKey(path)
		if err != nil {
			return fmt.Errorf("--old-key-file: %w", err)
		}
		d.oldKeys = append(d.oldKeys, key)
	}
	if d.cfg.KeyFile == "" {
		return nil
	}
	if d.cfg.Runner.Key, err = readKey(d.cfg.KeyFile); err != nil {
		return fmt.Errorf("--key-file: %w", err)
	}
	return nil
}

// useOwnKey gives a runner without --key-file the key in its folder, which it makes at its first start.
func (d *Daemon) useOwnKey(context.Context) (err error) {
	if d.cfg.KeyFile != "" {
		return nil
	}
	path := ownKeyFile(d.cfg.Dir)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := writeKey(path, object.Key(rand.Text()+rand.Text())); err != nil {
			return fmt.Errorf("--dir: make a key: %w", err)
		}
	}
	if d.cfg.Runner.Key, err = readKey(path); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	if d.cfg.Listen == "" { // under dev, the one server and the one runner share it
		d.cfg.Log.Warn("this runner can open no stored secret, and no other can restore its snapshots: give every server and runner the same --key-file", "own_key", path)
	}
	return nil
}

func readKey(path string) (object.Key, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // It was only read.
	data, err := io.ReadAll(io.LimitReader(f, maxKey+1))
	if err != nil {
		return nil, err
	}
	// Editors add a byte-order mark and a final newline; neither is part of a key.
	key := bytes.Trim(bytes.TrimPrefix(data, []byte("\ufeff")), " \t\r\n")
	// Random bytes may begin or end with white space too.
	if len(data) < minKey || len(key) < minKey-4 || len(data) > maxKey {
		return nil, fmt.Errorf("%s must hold a random key of %d to %d bytes: make one with `openssl rand -hex 32`", path, minKey, maxKey)
	}
	return key, nil
}

func ownKeyFile(dir string) string { return filepath.Join(dir, "key") }

// adoptKey makes a key a folder's own. One that it had is kept under another name.
func adoptKey(dir string, key object.Key) error {
	path := ownKeyFile(dir)
	if own, err := readKey(path); err == nil && bytes.Equal(own, key) {
		return nil
	}
	if err := os.Rename(path, path+"."+rand.Text()[:8]); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return writeKey(path, key)
}

func writeKey(path string, key object.Key) error {
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(draft, "%s\n", []byte(key))
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
