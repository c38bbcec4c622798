package attempt

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
)

// inMemory is how much a scanBuffer holds before it needs a file. Most checkpoints change little.
const inMemory = 64 << 10

// scanBuffer holds the changes that a scan found, on the host and up to a limit.
type scanBuffer struct {
	dir         string
	head        []byte
	tail        *os.File
	size, limit int64
}

// newScanBuffer can hold a whole disk's changes, with their framing.
func newScanBuffer(dir string, diskSize int64) *scanBuffer {
	return &scanBuffer{dir: dir, limit: diskSize + diskSize/8}
}

func (s *scanBuffer) Write(p []byte) (n int, err error) {
	if s.size += int64(len(p)); s.size > s.limit {
		return 0, errors.New("the changes are larger than the task's disk")
	}
	if s.size <= inMemory {
		s.head = append(s.head, p...)
		return len(p), nil
	}
	if s.tail == nil {
		if s.tail, err = scratch.File(s.dir); err != nil {
			return 0, bufferError(err)
		}
	}
	if n, err = s.tail.Write(p); err != nil {
		return n, bufferError(err)
	}
	return n, nil
}

// bufferError leaves out the host's path, since the task gets to read it.
func bufferError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = disk.ErrFull
	} else if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("buffer changes on the runner: %w", err)
}

func (s *scanBuffer) reader() io.Reader {
	if s.tail == nil {
		return bytes.NewReader(s.head)
	}
	tail := io.NewSectionReader(s.tail, 0, s.size-int64(len(s.head)))
	return io.MultiReader(bytes.NewReader(s.head), bufio.NewReaderSize(tail, inMemory))
}

func (s *scanBuffer) discard() {
	if s.tail != nil {
		_ = s.tail.Close() // nothing in it is needed
	}
}
