package vmm

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// MapTemplate opens the memory of a clone.
func (t *Tracker) MapTemplate(files template.Files) (err error) {
	blank := cmp.Or(files.Blank, files.Memory)
	t.blankID = template.Stamp(blank)
	if t.Memory, err = os.Open(files.Memory); err != nil {
		return err
	}
	if t.blank, err = os.Open(blank); err == nil && files.Blank != "" {
		t.prepared, err = os.Open(files.Changed)
	}
	return err
}

// rereader returns a [driver.Template]'s Reread, for a file of memory and the stamp that it had.
func rereader(path, stamp string) func(fallback snapshot.Pages) snapshot.Pages {
	return func(fallback snapshot.Pages) snapshot.Pages {
		return func(yield func(snapshot.Page, error) bool) {
			pages := fallback
			if f, err := os.Open(path); err == nil {
				defer f.Close() //nolint:errcheck // It is only read.
				if template.Stamp(path) == stamp {
					pages = memoryPages(f)
				}
			}
			pages(yield)
		}
	}
}

// FillDisk gives the empty Disk its file system: that which a prepared template has mounted, or else a new one.
func (t *Tracker) FillDisk(ctx context.Context, spec driver.Spec, files template.Files) error {
	if files.Blank == "" {
		return FormatDisk(ctx, t.Disk, spec.Disk)
	}
	defer span.Start(ctx, "disk")()
	return errors.Join(t.Disk.Truncate(spec.Disk), copySparse(t.Disk, files.Disk))
}
