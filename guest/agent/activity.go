package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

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
	callers := a.callers.all()
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	return stream.SendJSON(proto.KindSample, proto.Activity{
		Version: list.Version, Callers: len(callers), CPU: load.CPU, LastPID: lastPID, Busy: anyBusy(processes, callers),
	})
}

// anyBusy reports whether one of some processes, given by their folders in /proc, will go on by itself.
//
// A wait for an event with a timeout is how an event loop sleeps, so that counts. But the timeouts of
// a caller, and of what started it, belong to its wait, and those of a server are its housekeeping.
func anyBusy(processes []string, callers []*caller) bool {
	waiting := map[string]bool{"/proc/0": true, "/proc/1": true}
	for _, c := range callers {
		for p := "/proc/" + strconv.Itoa(c.pid); !waiting[p]; p = parentOf(p) {
			waiting[p] = true
		}
	}
	sockets := sync.OnceValue(listeningSockets)
	listens := func(p string) bool { return !waiting[p] && holdsAny(p, sockets()) }
	return slices.ContainsFunc(processes, func(p string) bool {
		if _, err := os.Readlink(p + "/exe"); err != nil || p == "/proc/1" { // the kernel's have no program
			return false
		}
		state := stateOfProcess(p)
		return state == busy || state == timedWait && !waiting[p] && !listens(p) && !listens(parentOf(p))
	})
}

// threadState is how near a thread is to doing something.
type threadState int

const (
	idle      threadState = iota // it waits for an event alone
	timedWait                    // for an event or a time
	busy                         // it runs, or waits for the disk or for a time alone
)

func stateOfProcess(process string) (state threadState) {
	if readProc(process+"/timers") != "" { // timeout(1) sets such a timer
		return busy
	}
	threads, _ := filepath.Glob(process + "/task/*")
	for _, thread := range threads {
		state = max(state, stateOfThread(thread))
	}
	return state
}

func stateOfThread(thread string) threadState {
	if stat := statOf(thread); stat[0] == "R" || stat[0] == "D" {
		return busy
	}
	call := strings.Fields(readProc(thread + "/syscall"))
	if len(call) < 7 {
		return idle
	}
	number, _ := strconv.Atoi(call[0])
	args := call[1:]
	if number == unix.SYS_RESTART_SYSCALL { // after a freeze, it stands for one of three, with the same arguments
		switch where := readProc(thread + "/wchan"); {
		case strings.Contains(where, "futex"):
			number = unix.SYS_FUTEX
		case strings.Contains(where, "poll"):
			number = sysPoll
		default:
			number = unix.SYS_NANOSLEEP
		}
	}
	var timed bool
	switch number {
	case unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		return busy
	case sysSelect, unix.SYS_PSELECT6:
		if args[0] == null { // of no files, which is how Perl and older Pythons sleep
			return busy
		}
		timed = args[4] != null
	case sysPoll:
		timed = !isNegative(args[2])
	case unix.SYS_PPOLL:
		timed = args[2] != null
	case sysEpollWait, unix.SYS_EPOLL_PWAIT:
		timed = !isNegative(args[3])
	case unix.SYS_EPOLL_PWAIT2, unix.SYS_FUTEX:
		timed = args[3] != null
	}
	if timed {
		return timedWait
	}
	return idle
}

const null = "0x0"

// isNegative reads a register as a C int.
func isNegative(register string) bool {
	n, _ := strconv.ParseUint(register, 0, 64) // the kernel wrote it
	return int32(n) < 0
}

// listeningSockets returns the TCP sockets that listen, as the links in /proc/PID/fd name them.
func listeningSockets() map[string]bool {
	const stateColumn, inodeColumn, listen = 3, 9, "0A"
	sockets := map[string]bool{}
	for line := range strings.Lines(readProc("/proc/net/tcp") + "\n" + readProc("/proc/net/tcp6")) {
		if row := strings.Fields(line); len(row) > inodeColumn && row[stateColumn] == listen {
			sockets["socket:["+row[inodeColumn]+"]"] = true
		}
	}
	return sockets
}

func holdsAny(process string, files map[string]bool) bool {
	links, _ := filepath.Glob(process + "/fd/*")
	return slices.ContainsFunc(links, func(link string) bool {
		file, _ := os.Readlink(link) // it may have been closed
		return files[file]
	})
}

func parentOf(process string) string { return "/proc/" + statOf(process)[1] }

// statOf returns the fields after a process's name, which begin with its state and its parent.
func statOf(process string) []string {
	stat := readProc(process + "/stat")
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) >= 2 {
		return fields
	}
	return []string{"X", "0"}
}

// readProc gives nothing for a process that has gone.
func readProc(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
