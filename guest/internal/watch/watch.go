package watch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// maxEvents bounds those that wait to be taken.
const maxEvents = 8 << 10

const mask = syscall.IN_CREATE | syscall.IN_MOVED_TO | syscall.IN_MODIFY | syscall.IN_DELETE | syscall.IN_MOVED_FROM | syscall.IN_ATTRIB | syscall.IN_ONLYDIR

// watch is one inotify instance.
type watch struct {
	proto.FolderWatch
	inotify *os.File
	conn    syscall.RawConn

	mu sync.Mutex
	// folders are relative to Path, by their watch descriptors.
	folders map[int]string
	waiting []proto.FolderEvent
	// err ends the watch, once the events before it are taken.
	err error
	// changed is closed, and replaced, when either of those two has changed.
	changed chan struct{}
	// taken is the last answer, which was to batch.
	taken []proto.FolderEvent
	batch uint64
}

func start(request proto.FolderWatch) (*watch, error) {
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &watch{FolderWatch: request, inotify: os.NewFile(uintptr(fd), "inotify"), folders: map[int]string{}, changed: make(chan struct{})}
	if w.conn, err = w.inotify.SyscallConn(); err == nil {
		err = w.add(fd, "", false)
	}
	if err != nil {
		return nil, errors.Join(err, w.inotify.Close())
	}
	go func() {
		// A new folder has to be watched at once, whenever the host comes for the events.
		_ = w.conn.Read(func(fd uintptr) bool { w.drain(fd); return false }) // It returns once the file is closed.
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = errUnknown
		w.signal()
	}()
	return w, nil
}

// add watches a folder. What a new one holds was made before anything could see that, so it is announced.
func (w *watch) add(fd int, folder string, isNew bool) error {
	path := filepath.Join(string(w.Path), folder)
	descriptor, err := syscall.InotifyAddWatch(fd, path, mask)
	if err != nil {
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	if w.folders[descriptor] = folder; !w.Recursive {
		return nil
	}
	entries, _ := os.ReadDir(path) // One that has just gone holds nothing.
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		if isNew {
			w.note(name, proto.Created)
		}
		if entry.IsDir() {
			if err := w.add(fd, name, isNew); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func (w *watch) note(name string, op proto.Op) {
	switch {
	case w.err != nil, strings.HasPrefix(filepath.Base(name), layout.DraftPrefix):
	case len(w.waiting) == maxEvents:
		w.err = errOverflow
	default:
		w.waiting = append(w.waiting, proto.FolderEvent{Folder: w.Path, Name: []byte(name), Op: op, Label: w.Label})
	}
}

func (w *watch) signal() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// drain reads all that the kernel has queued.
func (w *watch) drain(fd uintptr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for buf := make([]byte, 4<<10); ; w.signal() {
		n, err := syscall.Read(int(fd), buf)
		if err != nil {
			return
		}
		for rest := buf[:n]; len(rest) > 0; {
			// A struct inotify_event: descriptor, mask, cookie, the length of the name, the name.
			word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := syscall.SizeofInotifyEvent + int(word(3))
			w.handle(int(fd), int(int32(word(0))), word(1), string(bytes.TrimRight(rest[syscall.SizeofInotifyEvent:end], "\x00")))
			rest = rest[end:]
		}
	}
}

func (w *watch) handle(fd, descriptor int, bits uint32, base string) {
	folder, watched := w.folders[descriptor]
	name, subtree := filepath.Join(folder, base), w.Recursive && bits&syscall.IN_ISDIR != 0
	switch {
	case bits&syscall.IN_Q_OVERFLOW != 0:
		w.err = errOverflow
	case bits&syscall.IN_IGNORED != 0:
		delete(w.folders, descriptor)
	case !watched || base == "":
	case bits&(syscall.IN_CREATE|syscall.IN_MOVED_TO) != 0:
		if w.note(name, proto.Created); subtree {
			if err := w.add(fd, name, true); !errors.Is(err, fs.ErrNotExist) {
				w.err = cmp.Or(w.err, err)
			}
		}
	case bits&syscall.IN_MOVED_FROM != 0:
		if w.note(name, proto.Renamed); subtree {
			w.drop(fd, name)
		}
	case bits&syscall.IN_MODIFY != 0:
		w.note(name, proto.Written)
	case bits&syscall.IN_DELETE != 0:
		w.note(name, proto.Removed)
	case bits&syscall.IN_ATTRIB != 0:
		w.note(name, proto.AttributesChanged)
	}
}

// drop stops watching a folder that has moved away, and those below it.
func (w *watch) drop(fd int, moved string) {
	for descriptor, folder := range w.folders {
		if strings.HasPrefix(folder+"/", moved+"/") {
			_, _ = syscall.InotifyRmWatch(fd, uint32(descriptor)) // It may have gone since.
			delete(w.folders, descriptor)
		}
	}
}

func (w *watch) take(request proto.Take, hungUp <-chan struct{}) ([]proto.FolderEvent, error) {
	_ = w.conn.Control(w.drain) // So that nothing which happened before the call is left out. It fails once the watch is over.
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.batch != request.Batch {
		switch {
		case len(w.waiting) == 0 && w.err != nil:
			return nil, w.err
		case len(w.waiting) > 0 || !request.Wait:
			w.taken, w.waiting, w.batch = w.waiting, nil, request.Batch
		case !w.awaitChange(hungUp):
			return nil, nil
		}
	}
	return w.taken, nil
}

// awaitChange lets go of the lock meanwhile.
func (w *watch) awaitChange(hungUp <-chan struct{}) bool {
	changed := w.changed
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-changed:
		return true
	case <-hungUp:
		return false
	}
}
