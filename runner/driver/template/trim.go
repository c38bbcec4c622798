package template

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// diskLimit is how many bytes the templates of one folder may take.
const diskLimit = 4 << 30

// trim makes room for the draft. It removes the templates that are condemned or
// older than the host's boot, and of the rest those unused for longest.
func (s *store) trim() error {
	names, err := fs.Glob(os.DirFS(s.dir), "*"+suffix)
	var host unix.Sysinfo_t
	if err := errors.Join(err, unix.Sysinfo(&host)); err != nil {
		return err
	}
	booted := time.Now().Add(-time.Duration(host.Uptime) * time.Second)

	used := map[string]time.Time{}
	names = slices.DeleteFunc(names, func(name string) bool { return name == draft })
	for _, name := range names {
		if info, err := os.Stat(s.seal(name)); err == nil {
			used[name] = info.ModTime()
		}
	}
	slices.SortFunc(names, func(a, b string) int { return used[b].Compare(used[a]) })

	total := s.size(draft)
	for _, name := range names {
		if total += s.size(name); total > s.limit || used[name].Before(booted) {
			err = errors.Join(err, s.evict(name))
		}
	}
	return err
}

// evict spares a template that is being cloned.
func (s *store) evict(name string) error {
	release, err := lock(s.path(name), unix.LOCK_EX)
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
	files := s.files(name)
	for _, path := range []string{files.Memory, files.State} {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}
