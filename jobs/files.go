package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxBlob is the size of the largest upload.
const maxBlob = 16 * schemas.GiB

// State returns the state of a task's last checkpoint.
func (s *Service) State(ctx context.Context, id string) ([]byte, error) {
	r, state, err := s.backend.Ledger.State(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	if err := s.checkVisible(r); err != nil {
		return nil, err
	}
	if state == nil {
		return nil, errorf(ErrNotFound, "task %q has committed no state", id)
	}
	return state, nil
}

// Files returns a task's newest saved files: those it ended with, else those of
// its last checkpoint.
func (s *Service) Files(ctx context.Context, id string) (*checkpoint.View, error) {
	var tried checkpoint.Ref
	for {
		t, err := s.task(ctx, id)
		if err != nil {
			return nil, err
		}
		ref := cmp.Or(t.FinalFiles, t.Files)
		if ref == "" {
			return nil, errorf(ErrNotFound, "task %q has saved no files", id)
		}
		files, err := checkpoint.Open(ctx, s.backend.Chunks, ref)
		// A running task's next checkpoint may have dropped this one meanwhile.
		if !errors.Is(err, checkpoint.ErrNotFound) || ref == tried {
			return files, classify(err)
		}
		tried = ref
	}
}

// PutBlob stores an upload for one owner's tasks. An empty owner is the service's, or the default.
func (s *Service) PutBlob(ctx context.Context, owner string, r io.Reader) (digest string, size int64, err error) {
	if owner, err = s.validOwner(owner); err != nil {
		return "", 0, err
	}
	if err := disk.HasRoom(s.backend.localDir); err != nil {
		return "", 0, classify(err)
	}
	// Redis counts each object, and nothing else bounds the number of tiny uploads.
	if err := s.backend.Ledger.CheckSpace(ctx, owner, 1<<10); err != nil {
		return "", 0, classify(err)
	}
	digest, size, err = checkpoint.PutBlob(ctx, s.backend.ChunksFor(owner), owner, r, int64(maxBlob))
	return digest, size, classify(err)
}

// Masked reads a task's saved files with its secrets masked. Only runners know
// the values, so one of them does the reading.
type Masked struct {
	backend *Backend
	task    *ledger.Entry
	files   checkpoint.Ref
}

// Masked returns a masked view of a task's files, or nil if it has no secrets.
func (s *Service) Masked(ctx context.Context, id string, files *checkpoint.View) (*Masked, error) {
	t, err := s.task(ctx, id)
	if err != nil || len(t.VM.Secrets) == 0 {
		return nil, err
	}
	return &Masked{backend: s.backend, task: t, files: files.Ref()}, nil
}

// Copy writes a file's content to w.
func (m *Masked) Copy(ctx context.Context, w io.Writer, name string) error {
	runners, err := m.runners(ctx)
	if err != nil {
		return err
	}
	for page := (queue.MaskedPage{}); !page.Last; {
		read := queue.MaskedRead{Task: m.task.ID, Files: m.files, Path: []byte(name), Offset: page.Next}
		if page, runners, err = m.read(ctx, runners, read); err != nil {
			return err
		}
		if _, err := w.Write(page.Data); err != nil {
			return err
		}
	}
	return nil
}

// Names returns the name and the link target of each entry of a folder, in turn.
func (m *Masked) Names(ctx context.Context, folder string) ([]string, error) {
	var names strings.Builder
	err := m.Copy(ctx, &names, folder)
	all := strings.Split(names.String(), "\x00")
	return all[:len(all)-1], err
}

// runners lists those that should have the task's secrets, first the one that ran it last.
func (m *Masked) runners(ctx context.Context) (ledger.Fleet, error) {
	fleet, err := m.backend.Ledger.Fleet(ctx)
	runners := fleet.Serving(m.task.Queue)
	for _, attempt := range m.task.Attempts {
		if i := slices.IndexFunc(runners, func(r schemas.Runner) bool { return r.Name == attempt.Runner }); i > 0 {
			runners[0], runners[i] = runners[i], runners[0]
		}
	}
	return runners, classify(err)
}

// read returns a page, and the runner to ask for the next.
func (m *Masked) read(ctx context.Context, runners ledger.Fleet, read queue.MaskedRead) (queue.MaskedPage, ledger.Fleet, error) {
	ask := func(ctx context.Context, r schemas.Runner) (queue.MaskedPage, error) {
		return m.backend.Queue.ReadMasked(ctx, r.Name, read)
	}
	var cause error
	for r := range hedge(ctx, runners, ask) {
		if r.err == nil {
			return r.answer, ledger.Fleet{r.runner}, nil
		}
		cause = cmp.Or(cause, fmt.Errorf("runner %s: %w", r.runner.Name, r.err))
	}
	cause = cmp.Or(m.backend.checkNATS(ctx), cause, errors.New("none serves queue "+m.task.Queue))
	return queue.MaskedPage{}, nil, errorf(ErrUnavailable, "task %q has secrets, which only a runner can mask in its files: %w", m.task.ID, cause)
}
