package attempt

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
)

// spool is a capped file on the host.
type spool struct {
	file       *os.File
	size, most int64
}

// newSpool makes room for the changes of a disk of some size, and for their framing.
func newSpool(dir string, diskSize int64) (*spool, error) {
	file, err := scratch.File(dir)
	if err != nil {
		return nil, spoolError(err)
	}
	return &spool{file: file, most: diskSize + diskSize/8}, nil
}

func (s *spool) Write(p []byte) (int, error) {
	if s.size+int64(len(p)) > s.most {
		return 0, errors.New("the changes are larger than the task's disk")
	}
	n, err := s.file.Write(p)
	s.size += int64(n)
	if err != nil {
		return n, spoolError(err)
	}
	return n, nil
}

// spoolError leaves out the host's path, since the task gets to read it.
func spoolError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = disk.ErrFull
	} else if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("spool changes on the runner: %w", err)
}

func (s *spool) reader() io.Reader { return bufio.NewReader(io.NewSectionReader(s.file, 0, s.size)) }

func (s *spool) discard() { _ = s.file.Close() } // nothing in it is needed
