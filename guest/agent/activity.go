package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// activity serves an Activity call.
func (a *agent) activity(_ proto.Frame, stream *proto.Stream) error {
	load, err := a.platform.Load()
	if err != nil {
		return err
	}
	loadavg := readProc("/proc/loadavg")
	lastPID, _ := strconv.Atoi(loadavg[strings.LastIndexByte(loadavg, ' ')+1:]) // without it, the other signs remain
	list, _ := a.requests.List()
	return stream.SendJSON(proto.KindSample, proto.Activity{
		Version: list.Version, Callers: int(a.callers.Load()), CPU: load.CPU, LastPID: lastPID, Busy: anyBusy(),
	})
}

// anyBusy looks at every process but the init and the kernel's, which have no program.
func anyBusy() bool {
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	return slices.ContainsFunc(processes, func(process string) bool {
		if _, err := os.Readlink(process + "/exe"); err != nil || process == "/proc/1" {
			return false
		}
		threads, _ := filepath.Glob(process + "/task/*")
		return readProc(process+"/timers") != "" || slices.ContainsFunc(threads, threadBusy) // timeout(1) sets such a timer
	})
}

// threadBusy reports whether a thread runs, waits for the disk, or waits for nothing but
// a time. One that waits for an event with a timeout looks like any idle daemon.
func threadBusy(thread string) bool {
	stat := readProc(thread + "/stat")
	if state := stat[strings.LastIndexByte(stat, ')')+1:]; strings.HasPrefix(state, " R") || strings.HasPrefix(state, " D") {
		return true
	}
	call := strings.Fields(readProc(thread + "/syscall"))
	if len(call) < 3 {
		return false
	}
	switch number, _ := strconv.Atoi(call[0]); number {
	case unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		return true
	case sysSelect, unix.SYS_PSELECT6: // of no files, which is how Perl and older Pythons sleep
		return call[1] == "0x0"
	case unix.SYS_RESTART_SYSCALL: // after a freeze, it stands for a sleep or for one of these two
		where := readProc(thread + "/wchan")
		return !strings.Contains(where, "futex") && !strings.Contains(where, "poll")
	}
	return false
}

// readProc gives nothing for a process that has gone.
func readProc(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
