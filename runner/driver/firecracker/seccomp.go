package firecracker

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// checkSeccomp refuses a monitor that has no filter besides those it inherited.
// Debug and glibc builds of Firecracker have none, and do not say so.
func checkSeccomp(pid int) error {
	ours, errOurs := seccompFilters(os.Getpid())
	theirs, errTheirs := seccompFilters(pid)
	if err := errors.Join(errOurs, errTheirs); err != nil {
		return fmt.Errorf("check Firecracker's seccomp policy: %w", err)
	}
	if theirs <= ours {
		return errors.New("this build of Firecracker has no seccomp policy; install an official release")
	}
	return nil
}

func seccompFilters(pid int) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(status)) {
		if count, ok := strings.CutPrefix(line, "Seccomp_filters:"); ok {
			return strconv.Atoi(strings.TrimSpace(count))
		}
	}
	return 0, errors.New("the kernel does not count seccomp filters; Firecracker needs Linux 5.10 or later")
}
