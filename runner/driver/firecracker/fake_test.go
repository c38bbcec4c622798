package firecracker_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// fault is how the fake monitor misbehaves: at a step, in a way. The steps are
// "jailer", each request's path, "handshake", "greeting" and "seccomp".
type fault struct{ step, way string }

const (
	refuse = "refuse"
	die    = "die"
	hang   = "hang"
)

// entry is one line of the fake monitor's journal.
type entry struct {
	Pid     int      `json:",omitempty"`
	Args    []string `json:",omitempty"`
	Request string   `json:",omitempty"`
	Body    string   `json:",omitempty"`
	Hanging bool     `json:",omitempty"`
}

// fakeMonitor stands in for the jailer and Firecracker. Like them it enters the
// jail and gives up root before it touches anything there. Its guest echoes the
// control stream, and every frame.
type fakeMonitor struct {
	fault   fault
	journal *json.Encoder
	tun     int
}

func runFakeMonitor(journal string, f fault, args []string) {
	m := &fakeMonitor{fault: f, journal: json.NewEncoder(must(os.OpenFile(journal, os.O_WRONLY|os.O_APPEND, 0)))}
	check(m.journal.Encode(entry{Pid: os.Getpid(), Args: args}))
	m.refuses("jailer")
	m.tun = must(unix.Open("/dev/net/tun", unix.O_RDWR, 0))
	enterJail(args)
	check(http.Serve(must(net.Listen("unix", "api.sock")), m))
}

func enterJail(args []string) {
	flags := flag.NewFlagSet("jailer", flag.ExitOnError)
	id, program, base := flags.String("id", "", ""), flags.String("exec-file", "", ""), flags.String("chroot-base-dir", "", "")
	uid, gid := flags.Int("uid", 0, ""), flags.Int("gid", 0, "")
	check(flags.Parse(args))
	check(os.Chdir(filepath.Join(*base, filepath.Base(*program), *id, "root")))
	check(syscall.Chroot("."))
	check(os.Chown("/", *uid, *gid))
	check(syscall.Setgid(*gid))
	check(syscall.Setuid(*uid))
}

// refuses acts out the fault, if this is its step.
func (m *fakeMonitor) refuses(step string) bool {
	if m.fault.step != step {
		return false
	}
	switch m.fault.way {
	case die:
		log.Fatal("fake death")
	case hang:
		check(m.journal.Encode(entry{Hanging: true}))
		for {
			_ = unix.Pause()
		}
	}
	return true
}

func (m *fakeMonitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := must(io.ReadAll(r.Body))
	check(m.journal.Encode(entry{Request: r.Method + " " + r.URL.Path, Body: strings.TrimSpace(string(body))}))
	w.Header().Set("Content-Type", "application/json")
	switch {
	case m.refuses(r.URL.Path):
		w.WriteHeader(http.StatusBadRequest)
		must(io.WriteString(w, `{"fault_message": "fake refusal"}`))
	case r.Method == http.MethodGet:
		must(io.WriteString(w, "{}"))
	default:
		if r.URL.Path == "/actions" {
			m.startGuest()
		}
		w.WriteHeader(http.StatusNoContent)
	}
}

func (m *fakeMonitor) startGuest() {
	for name, mode := range map[string]int{"vmlinux": os.O_RDONLY, "initramfs": os.O_RDONLY, "root.ext4": os.O_RDONLY, "disk.ext4": os.O_RDWR} {
		check(must(os.OpenFile(name, mode, 0)).Close())
	}
	request := must(unix.NewIfreq("tap0"))
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	check(unix.IoctlIfreq(m.tun, unix.TUNSETIFF, request))
	if !m.refuses("seccomp") {
		addSeccompFilter()
	}
	go m.echoFrames(os.NewFile(uintptr(m.tun), "tap"))
	go m.serveVsock(must(net.Listen("unix", "vsock.sock")))
}

func (m *fakeMonitor) echoFrames(tap *os.File) {
	for buf := make([]byte, 1<<17); ; {
		must(tap.Write(buf[:must(tap.Read(buf))]))
	}
}

func (m *fakeMonitor) serveVsock(listener net.Listener) {
	// At first the guest does not listen yet.
	check(must(listener.Accept()).Close())
	conn := must(listener.Accept())
	if line := must(bufio.NewReader(conn).ReadString('\n')); line != "CONNECT 1024\n" {
		log.Fatalf("unexpected handshake %q", line)
	}
	answer, greeting := "OK 1073741824\n", string(proto.Greeting{Version: proto.Version}.Bytes())
	if m.refuses("handshake") {
		answer = "NO\n"
	}
	if m.fault.step == "greeting" {
		must(io.WriteString(conn, answer))
		m.refuses("greeting")
		answer, greeting = "", "stranger\n"
	}
	// One write, so that a greedy handshake would swallow the rest.
	must(fmt.Fprint(conn, answer, greeting, "first"))
	_, _ = io.Copy(conn, conn) // It ends when the test does.
}

func addSeccompFilter() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&allow))); errno != 0 {
		log.Fatal(errno)
	}
}

// check and must are for helper processes, whose last words the tests see.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
