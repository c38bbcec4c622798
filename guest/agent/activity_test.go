package agent

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestWhichProcessesAreAtWork(t *testing.T) {
	const listen = `s = socket.create_server(("127.0.0.1", 0)); `
	for name, c := range map[string]struct {
		setUp, wait string
		calls       bool
		state       threadState
		busy        bool
	}{
		"a plain sleep":             {wait: "time.sleep(600)", state: busy, busy: true},
		"an event loop's timer":     {wait: "select.epoll().poll(600)", state: timedWait, busy: true},
		"a poll's timeout":          {wait: "select.poll().poll(600000)", state: timedWait, busy: true},
		"a select's timeout":        {wait: "select.select([0], [], [], 600)", state: timedWait, busy: true},
		"a lock's timeout":          {wait: "threading.Event().wait(600)", state: timedWait, busy: true},
		"an event loop at rest":     {wait: "select.epoll().poll()", state: idle},
		"a lock":                    {wait: "threading.Event().wait()", state: idle},
		"a caller's timeout":        {wait: "select.poll().poll(600000)", state: timedWait, calls: true},
		"a server's timer":          {setUp: listen, wait: "select.epoll().poll(600)", state: timedWait},
		"a server's worker's timer": {setUp: listen + "os.fork() and (os.wait(), sys.exit()); s.close(); ", wait: "select.select([0], [], [], 600)", state: timedWait},
		"a server's plain sleep":    {setUp: listen, wait: "time.sleep(600)", state: busy, busy: true},
	} {
		t.Run(name, func(t *testing.T) {
			pid := startPython(t, "import os, select, socket, sys, threading, time; "+c.setUp+"print(os.getpid(), flush=True); "+c.wait)
			process := fmt.Sprint("/proc/", pid)
			for deadline := time.Now().Add(time.Minute); statOf(process)[0] != "S"; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatal("it has not come to wait")
				}
			}
			var callers []*caller
			if c.calls {
				callers = append(callers, &caller{pid})
			}
			if state, got := stateOfProcess(process), anyBusy([]string{process}, callers); state != c.state || got != c.busy {
				t.Errorf("its state is %d and busy is %t, in %s", state, got, readProc(process+"/syscall"))
			}
		})
	}
}

// startPython returns the process id that a program prints.
func startPython(t *testing.T, program string) (pid int) {
	cmd := exec.Command("/usr/bin/python3", "-IS", "-c", program)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()      // which ends a worker
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()
	})
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	if _, err := fmt.Sscan(strings.TrimSpace(line), &pid); err != nil {
		t.Fatalf("Python printed %q", line)
	}
	return pid
}
