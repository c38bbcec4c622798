package vmm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Region is a piece of the guest's RAM, in the monitor's address space. Laid end
// to end, the regions are the guest's memory as a template or a snapshot has it.
type Region struct{ Address, Size int64 }

// FindMapping returns the monitor's one private, writable mapping of that size.
func (p *Process) FindMapping(size int64) (Region, error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.Pid()))
	if err != nil {
		return Region{}, fmt.Errorf("find the guest's RAM: %w", err)
	}
	var found []Region
	for line := range strings.Lines(string(maps)) {
		var from, to int64
		if _, err := fmt.Sscanf(line, "%x-%x rw-p", &from, &to); err == nil && to-from == size {
			found = append(found, Region{from, size})
		}
	}
	if len(found) != 1 {
		return Region{}, fmt.Errorf("find the guest's RAM: the monitor has %d mappings of %d bytes", len(found), size)
	}
	return found[0], nil
}

// guestRAM is a stopped guest's memory as a pageSource.
//
// The monitor maps it privately. So a page that the guest has written is one that the host's
// kernel has copied, and a page that it has given back is the file's again, or is absent.
type guestRAM struct {
	pid     int
	regions []Region
	pagemap *os.File
	// inherited, if set, has data for the pages that were written before the machine began, which count too.
	inherited *os.File
}

// openRAM opens the pagemap, which the caller closes.
func openRAM(p *Process, regions []Region) (*guestRAM, error) {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", p.Pid()))
	if err != nil {
		return nil, fmt.Errorf("list the guest's pages: %w", err)
	}
	return &guestRAM{pid: p.Pid(), regions: regions, pagemap: pagemap}, nil
}

func (r *guestRAM) windows() iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		var size int64
		for _, region := range r.regions {
			size += region.Size
		}
		for first := int64(0); first*pageSize < size && yield(first, nil); {
			first += windowPages
		}
	}
}

// locate returns the rest of the region in which an offset lies. No window spans two,
// since every region but the last is a whole number of GiB.
func (r *guestRAM) locate(offset int64) Region {
	for _, region := range r.regions {
		if offset < region.Size {
			return Region{region.Address + offset, region.Size - offset}
		}
		offset -= region.Size
	}
	return Region{}
}

func (r *guestRAM) markWritten(first int64, written []bool) error {
	const (
		entrySize = 8
		present   = 1 << 63
		swapped   = 1 << 62
		ofFile    = 1 << 61
	)
	var entries [windowPages * entrySize]byte
	rest := r.locate(first * pageSize)
	pages := min(int64(len(written)), rest.Size/pageSize)
	if _, err := r.pagemap.ReadAt(entries[:pages*entrySize], rest.Address/pageSize*entrySize); err != nil {
		return fmt.Errorf("list the guest's pages: %w", err)
	}
	for i := range written {
		entry := binary.NativeEndian.Uint64(entries[i*entrySize:])
		written[i] = entry&(present|swapped) != 0 && entry&ofFile == 0
	}
	if r.inherited == nil {
		return nil
	}
	return markData(r.inherited, first, written[:pages])
}

func (r *guestRAM) ReadAt(p []byte, offset int64) (int, error) {
	return r.transfer("read", unix.ProcessVMReadv, p, offset)
}

// WriteAt needs the memory to be one region.
func (r *guestRAM) WriteAt(p []byte, offset int64) (int, error) {
	return r.transfer("write", unix.ProcessVMWritev, p, offset)
}

func (r *guestRAM) transfer(verb string, call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), p []byte, offset int64) (int, error) {
	local := []unix.Iovec{{Base: &p[0]}}
	local[0].SetLen(len(p))
	n, err := call(r.pid, local, []unix.RemoteIovec{{Base: uintptr(r.locate(offset).Address), Len: len(p)}}, 0)
	switch {
	case errors.Is(err, unix.EPERM):
		return 0, fmt.Errorf("%s the guest's memory: %w; the runner must be allowed to trace its own children (CAP_SYS_PTRACE, or kernel.yama.ptrace_scope below 2)", verb, err)
	case err == nil && n < len(p):
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return 0, fmt.Errorf("%s the guest's memory: %w", verb, err)
	}
	return n, nil
}
