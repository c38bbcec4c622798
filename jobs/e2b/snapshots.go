package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// What E2B calls a snapshot is a fork that never wakes. Its tag holds its name, if it has one.
const (
	snapshotPrefix = "snapshot-"
	snapshotTag    = "e2b-snapshot"
)

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func describeSnapshot(box *ledger.Entry) snapshotInfo {
	info := snapshotInfo{SnapshotID: box.VM.ID, Names: []string{}}
	if name := box.Tags[snapshotTag]; name != "" {
		info.Names = []string{name}
	}
	return info
}

func (c call) snapshot(box *ledger.Entry) error {
	in, err := read[struct {
		Name   string
		Memory *bool
	}](c)
	if err != nil {
		return err
	}
	copies, err := c.service.Fork(c.ctx, box, ledger.Fork{
		ID: snapshotPrefix + schemas.NewID(), FilesOnly: pauseAction(in.Memory) == ledger.PauseFiles,
		Tags: map[string]string{snapshotTag: in.Name}, Extras: &ledger.Extras{Kept: true},
	})
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, describeSnapshot(copies[0]))
}

func snapshotsNamed(name string) jobs.Filter {
	f := jobs.Filter{Where: func(box *ledger.Entry) bool { return box.Sandbox.Kept }}
	if name != "" {
		f.Tags = map[string]string{snapshotTag: name}
	}
	return f
}

func (c call) listSnapshots() error {
	f, parent := snapshotsNamed(c.r.URL.Query().Get("name")), c.r.URL.Query().Get("sandboxID")
	if parent != "" {
		f.Where = func(box *ledger.Entry) bool { return box.Sandbox.Kept && box.Sandbox.ForkedFrom == parent }
	}
	found, err := c.page(f)
	if err != nil {
		return err
	}
	list := make([]snapshotInfo, len(found))
	for i, box := range found {
		list[i] = describeSnapshot(box)
	}
	return c.answer(http.StatusOK, list)
}

// findSnapshot takes an id, or a name for the newest that has it.
func (c call) findSnapshot(name string) (*ledger.Entry, error) {
	if strings.HasPrefix(name, snapshotPrefix) {
		if box, err := c.service.SandboxEntry(c.ctx, name); err == nil && box.Sandbox.Kept {
			return box, nil
		} else if err != nil && !errors.Is(err, jobs.ErrNotFound) {
			return nil, err
		}
	}
	f := snapshotsNamed(name)
	f.Owner, f.Limit = cmp.Or(c.owner, schemas.DefaultOwner), 1 // an administrator must not get what another owner has so named
	found, _, err := c.service.SandboxEntries(c.ctx, f)
	if len(found) == 0 {
		return nil, cmp.Or[error](err, noSnapshot(name))
	}
	return found[0], nil
}

// noSnapshot is a [jobs.ErrNotFound].
type noSnapshot string

func (name noSnapshot) Error() string {
	return fmt.Sprintf("there is no snapshot %.100q", string(name))
}
func (noSnapshot) Unwrap() error { return jobs.ErrNotFound }

func (c call) removeSnapshot() error {
	box, err := c.findSnapshot(c.r.PathValue("id"))
	if err == nil {
		err = c.service.RemoveSandbox(c.ctx, box.VM.ID)
	}
	return c.noContent(err)
}
