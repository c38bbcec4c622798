package template

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// suffix ends the name of each template's folder. Nothing else is ever deleted.
	suffix = ".template"
	// draft is where a template is built.
	draft = "draft" + suffix
	// checksumFile holds a template's checksum, and its time is that of the last use.
	// A folder without one is no template.
	checksumFile = "checksum"
)

var errAbsent = errors.New("there is no template")

// store is a folder of templates. Whoever adds or removes one holds a lock on
// that folder. Whoever uses one holds a shared lock on the template's own.
type store struct {
	dir   string
	limit int64

	mu sync.Mutex
	// verified holds the stamps of templates' files when their checksum was right.
	verified map[string]string
}

func openStore(dir string) (*store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return nil, fmt.Errorf("another user can write to %s, and so to every VM's memory; use a folder of this user's alone", dir)
	}
	return &store{dir: dir, limit: diskLimit, verified: map[string]string{}}, nil
}

func (s *store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *store) checksumPath(name string) string { return filepath.Join(s.dir, name, checksumFile) }

func (s *store) files(name string) Files {
	in := func(file string) string { return filepath.Join(s.dir, name, file) }
	return Files{Memory: in("memory"), Devices: in("state"), Changed: in("changed"), Disk: in("disk")}
}

// touch marks a template as used, and reports whether it exists.
func (s *store) touch(name string) bool {
	return os.Chtimes(s.checksumPath(name), time.Time{}, time.Now()) == nil
}

// lastUse is zero for a template that is absent.
func (s *store) lastUse(name string) time.Time {
	info, err := os.Stat(s.checksumPath(name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// use returns a template that is intact, and keeps it in place until release.
func (s *store) use(name string) (_ Files, release func(), err error) {
	release, err = lock(s.path(name), shared)
	if errors.Is(err, errBusy) || errors.Is(err, fs.ErrNotExist) {
		return Files{}, nil, errAbsent
	} else if err != nil {
		return Files{}, nil, err
	}
	if err := s.verify(name); err != nil {
		release()
		return Files{}, nil, err
	}
	return s.files(name), release, nil
}

// verify reads the files only when they are new to it, or have been written to.
func (s *store) verify(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	want, err := os.ReadFile(s.checksumPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return errAbsent
	} else if err != nil {
		return err
	}
	files := s.files(name)
	stamp := Stamp(files.own()...) + string(want)
	if s.verified[name] == stamp {
		return nil
	}
	got, err := checksum(files)
	if err != nil {
		return err
	}
	if got != string(want) {
		return errors.New("its files do not match their checksum")
	}
	maps.DeleteFunc(s.verified, func(other, _ string) bool { return s.lastUse(other).IsZero() })
	s.verified[name] = stamp
	return nil
}

// invalidate makes a template absent. Its files are deleted when the next template is added.
func (s *store) invalidate(name string) error { return os.RemoveAll(s.checksumPath(name)) }

// add calls write to build a template, unless another process was quicker.
func (s *store) add(ctx context.Context, name string, write func(Files) error) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	release, err := awaitLock(ctx, s.dir)
	if err != nil {
		return err
	}
	defer release()
	if s.touch(name) {
		return nil
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.path(draft))) }()
	if err := s.writeDraft(write); err != nil {
		return err
	}
	if err := errors.Join(s.remove(ctx, name), s.trim()); err != nil {
		return err
	}
	return os.Rename(s.path(draft), s.path(name))
}

// writeDraft syncs nothing, since no template outlives the host's boot.
func (s *store) writeDraft(write func(Files) error) error {
	files := s.files(draft)
	err := errors.Join(os.RemoveAll(s.path(draft)), os.Mkdir(s.path(draft), 0o700))
	for _, path := range files.own() {
		err = errors.Join(err, os.WriteFile(path, nil, 0o600))
	}
	if err != nil {
		return err
	}
	if err := write(files); err != nil {
		return err
	}
	sum, err := checksum(files)
	if err != nil {
		return err
	}
	return os.WriteFile(s.checksumPath(draft), []byte(sum), 0o600)
}

// remove deletes a template's folder, if there is one, once nobody is using it.
func (s *store) remove(ctx context.Context, name string) error {
	release, err := awaitLock(ctx, s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	return os.RemoveAll(s.path(name))
}

const (
	// diskLimit is how many bytes the templates of one folder may take.
	diskLimit = 4 << 30
	// blankBonus makes a blank template count as used that much later, since it is slower to make again.
	blankBonus = time.Hour
)

// trim makes room for the draft. It removes the templates that are invalidated or
// older than the host's boot, and of the rest those unused for longest.
func (s *store) trim() error {
	names, err := fs.Glob(os.DirFS(s.dir), "*"+suffix)
	var host unix.Sysinfo_t
	if err := errors.Join(err, unix.Sysinfo(&host)); err != nil {
		return err
	}
	booted := time.Now().Add(-time.Duration(host.Uptime) * time.Second)

	names = slices.DeleteFunc(names, func(name string) bool { return name == draft })
	rank := map[string]time.Time{}
	for _, name := range names {
		rank[name] = s.lastUse(name)
		if !isPrepared(name) {
			rank[name] = rank[name].Add(blankBonus)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return rank[b].Compare(rank[a]) })

	total := s.size(draft)
	for _, name := range names {
		if total += s.size(name); total > s.limit || s.lastUse(name).Before(booted) {
			err = errors.Join(err, s.evict(name))
		}
	}
	return err
}

// evict deletes a template, unless it is being cloned.
func (s *store) evict(name string) error {
	release, err := lock(s.path(name), exclusive)
	if errors.Is(err, errBusy) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	return os.RemoveAll(s.path(name))
}

// size is what a template takes on disk, which its holes do not add to.
func (s *store) size(name string) (bytes int64) {
	for _, path := range s.files(name).own() {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}
