package qemu

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// startWithoutHoles starts a QEMU for which punching a hole in a file succeeds
// and does nothing. The filter that does so stays on the calling thread.
//
// When a guest frees memory, QEMU punches it out of the file behind it, and only
// if that succeeds drops its own copy. It does so to a private mapping too, and
// so one clone would wipe pages of the template under all the others.
func startWithoutHoles(start func() error) error {
	const (
		load   = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		number = 0  // the offsets in struct seccomp_data of the call,
		mode   = 24 // and of its second argument
	)
	filter := []unix.SockFilter{
		{Code: load, K: number},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_FALLOCATE, Jf: 3},
		{Code: load, K: mode},
		{Code: unix.BPF_JMP | unix.BPF_JSET, K: unix.FALLOC_FL_PUNCH_HOLE, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO}, // with an errno of 0
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("give up new privileges: %w", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return start()
}
