package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrLostWrites must end the machine. The kernel reports it only once, so the
// next scan would take damaged files for sound.
var ErrLostWrites = errors.New("the host has lost writes to the disk; its own may be full")

// disk is the mounted writable disk.
type disk struct {
	root *os.File
	// stats is the kernel's statistics of its block device.
	stats *os.File
}

func openDisk(dir string) (*disk, error) {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return nil, fmt.Errorf("stat %s: %w", dir, err)
	}
	stats, err := os.Open(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(st.Dev), unix.Minor(st.Dev)))
	if err != nil {
		return nil, err
	}
	root, err := os.Open(dir)
	if err != nil {
		return nil, errors.Join(err, stats.Close())
	}
	return &disk{root: root, stats: stats}, nil
}

// sync writes out what is pending, and returns the number of sectors ever
// written. So the number moves with every change, even one through a mapping,
// which raises no inotify event. On a clean disk it causes no I/O.
func (d *disk) sync() (written uint64, _ error) {
	// Writing pages out makes the next store through a mapping change the
	// file's times. A full disk has lost no data that a scan could see.
	if err := unix.Syncfs(int(d.root.Fd())); errors.Is(err, unix.EIO) {
		return 0, ErrLostWrites
	} else if err != nil && !errors.Is(err, unix.ENOSPC) {
		return 0, fmt.Errorf("sync the disk: %w", err)
	}
	var buf [512]byte
	n, err := d.stats.ReadAt(buf[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	const sectorsWritten = 6
	fields := strings.Fields(string(buf[:n]))
	if len(fields) <= sectorsWritten {
		return 0, fmt.Errorf("read %s: too few fields", d.stats.Name())
	}
	return strconv.ParseUint(fields[sectorsWritten], 10, 64)
}

func (d *disk) freeze(frozen bool) error {
	const fiFreeze, fiThaw = 0xc0045877, 0xc0045878 // from linux/fs.h
	verb, request := "thaw", uint(fiThaw)
	if frozen {
		verb, request = "freeze", fiFreeze
	}
	if err := unix.IoctlSetInt(int(d.root.Fd()), request, 0); err != nil {
		return fmt.Errorf("%s the disk: %w", verb, err)
	}
	return nil
}

func (d *disk) Close() error { return errors.Join(d.root.Close(), d.stats.Close()) }
