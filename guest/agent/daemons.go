package agent

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

func procFolder(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// children lists every live program under its parent. The kernel's threads and zombies are none.
func children() map[int][]int {
	found := map[int][]int{}
	entries, _ := os.ReadDir("/proc") // a guest that has taken it away shows nothing
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && readProc(procFolder(pid)+"/cmdline") != "" {
			parent, _ := strconv.Atoi(statOf(procFolder(pid))[1]) // the kernel wrote it
			found[parent] = append(found[parent], pid)
		}
	}
	return found
}

// daemons returns those of the init's children that it did not start, in the order of their ids.
func (a *agent) daemons(children map[int][]int) []int {
	return slices.DeleteFunc(slices.Sorted(slices.Values(children[os.Getpid()])), a.reaper.started)
}

// listDaemons serves a ListDaemons call.
func (a *agent) listDaemons(_ proto.Frame, stream *proto.Stream) error {
	pids := a.daemons(children())
	for _, pid := range pids[:min(len(pids), proto.MaxDaemons)] {
		if args := argsOf(pid); args != nil { // or it has just ended
			if err := stream.SendJSON(proto.KindDaemon, proto.Daemon{PID: pid, Args: args, StartedAt: startOf(pid)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func argsOf(pid int) (args [][]byte) {
	line, _ := os.ReadFile(procFolder(pid) + "/cmdline") // one that has gone has none
	if line = bytes.TrimRight(line, "\x00"); len(line) == 0 {
		return nil
	}
	room := proto.MaxDaemonArgs
	for arg := range bytes.SplitSeq(line, []byte{0}) {
		if room -= len(arg) + 1; room < 0 {
			return append(args, []byte("…"))
		}
		args = append(args, arg)
	}
	return args
}

func startOf(pid int) time.Time {
	const startField, tick = 19, 10 * time.Millisecond
	var uptime unix.Timespec
	stat := statOf(procFolder(pid))
	if len(stat) <= startField || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Now()
	}
	ticks, _ := strconv.ParseInt(stat[startField], 10, 64) // the kernel wrote it
	return time.Now().Add(time.Duration(ticks)*tick - time.Duration(uptime.Nano()))
}

// signalDaemon serves a SignalDaemon call. After SIGKILL, it answers once the daemon has gone.
func (a *agent) signalDaemon(request proto.DaemonSignal, stream *proto.Stream) error {
	family := children()
	if !slices.Contains(a.daemons(family), request.PID) {
		return fmt.Errorf("signal process %d: %w", request.PID, syscall.ESRCH)
	}
	if request.Signal != syscall.SIGKILL {
		return syscall.Kill(request.PID, request.Signal)
	}
	for doomed := []int{request.PID}; len(doomed) > 0; doomed = append(doomed[1:], family[doomed[0]]...) {
		if err := syscall.Kill(doomed[0], syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	for hungUp := stream.CloseOnHangUp(); argsOf(request.PID) != nil; {
		select {
		case <-hungUp:
			return nil
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}
