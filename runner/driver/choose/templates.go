package choose

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// NoTemplates takes the place of their folder, and makes every machine boot.
const NoTemplates = "off"

func withTemplates(drv driver.Driver, dir string, log *slog.Logger) (*template.Driver, error) {
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	if dir == NoTemplates {
		return template.New(drv, "", log)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("--templates: %w", err)
	}
	cloner, err := template.New(drv, dir, log)
	if err != nil {
		return nil, fmt.Errorf("--templates: %w", err)
	}
	// There, each page that a clone first touches would fill a hole for good.
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Type == unix.TMPFS_MAGIC {
		log.Warn("every VM will boot, since templates cannot be kept on a tmpfs; name a folder on a disk with --templates", "folder", dir)
		return template.New(drv, "", log)
	}
	return cloner, nil
}
