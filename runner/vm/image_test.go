package vm_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// appImage is an image with a user of its own and many a trap.
func appImage(t *testing.T) string {
	program := busyboxProgram(t)
	capable := file("caps/grep", 0o755, program)
	capable.PAXRecords = map[string]string{ // cap_net_raw=ep
		"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14),
	}
	image := slices.DeleteFunc(busybox(t), func(e entry) bool { return e.Name == "etc/group" })
	return rootDisk(t, append(image,
		file("etc/group", 0o644, "root:x:0:\napp:x:1000:\nstaff:x:50:other,app\nwheel:x:10:other\n"),
		file("etc/profile", 0o644, "PATH=/usr/local/bin:/usr/bin:/bin\n"),
		symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"),
		folder("usr", 0o755, 0), symlink("usr/bin", "/bin"),
		folder("workspace", 0o755, 0),
		folder("run", 0o755, 0), folder("run/postgresql", 0o2775, 1000),
		folder("caps", 0o755, 0), capable,
		folder("bad", 0o755, 0),
		file("bad/plain", 0o644, "#!/bin/sh\n"),
		file("bad/text", 0o755, "echo hello\n"),
		file("bad/python", 0o755, "#!/usr/bin/python3 -u\n"),
		file("bad/crlf", 0o755, "#!/bin/sh\r\n"),
		file("bad/riscv", 0o755, program[:18]+"\xf3\x00"+program[20:4096]),
	)...)
}

func TestImageWithItsOwnUser(t *testing.T) {
	t.Parallel()
	box := boot(t, vm.Config{
		Hostname: "report_42",
		RootDisk: appImage(t),
		Image: v1.Config{
			User: "app", WorkingDir: "/srv/job", Env: []string{"PATH=/bad:/bin", "A=image", "B=image"},
			Entrypoint: []string{"echo", "entry"}, Cmd: []string{"cmd"},
			Volumes: map[string]struct{}{"/data/db/": {}, "cache": {}, "/caps": {}, "/bad/plain": {}}, StopSignal: "SIGUSR1",
		},
		Env:   map[string]string{"B": "task \xff"},
		Input: []byte(`{"n": 12345678901234567890}`),
		Files: []vm.InitialFile{
			given("deep/notes.txt", "notes"),
			given("hello.sh", "#!/bin/sh\necho hello"),
			givenFolder(t, "lib", folder("sub", 0o750, 7), file("sub/tool", 0o700, "tool"), symlink("link", "sub/tool")),
		},
	})
	runChecks(t, box, []check{
		{"user", `id -u; id -g; id -G; echo $HOME`, "1000\n1000\n1000 50\n/home/app"},
		{"environment", `echo "$A,$B,$HOSTNAME"`, "image,task \xff,report_42"},
		{"working folder", `pwd; touch x /workspace/x; stat -c %u /srv/job`, "/srv/job\n1000"},
		{"volumes", `touch /data/db/x /cache/x; ls /caps`, "grep"},
		{"files", `./hello.sh; cat deep/notes.txt lib/link`, "hello\nnotestool"},
		{"file modes", `stat -c '%u %a' deep deep/notes.txt lib/sub lib/sub/tool`, "1000 755\n1000 644\n1000 750\n1000 700"},
		{"input", `cat /run/rekindle/input.json; test ! -e /run/rekindle/state`, `{"n": 12345678901234567890}`},
		{"helper on PATH", `rekindle progress 1 2; sh -lc 'command -v rekindle'`, "/usr/bin/rekindle"},
		{"the image's /run", `touch /run/postgresql/lock; stat -c %a /run/postgresql /tmp`, "2775\n1777"},
		{"devices", `echo x >/dev/null; head -c3 /dev/urandom | wc -c; echo x >/dev/shm/x; test ! -e /dev/vda`, "3"},
		{"terminal", `exec 3<>/dev/ptmx; stat -c %u /dev/pts/0`, "1000"},
		{"reopened output", `echo one >/dev/stdout; echo two >/dev/fd/1; echo x >/dev/stderr; cat /dev/stdin`, "one\ntwo"},
		{"host name", `hostname; cat /etc/hostname; hostname -i`, "report_42\nreport_42\n" + network.GuestPrefix.Addr().String()},
		{"resolver", `cat /etc/resolv.conf`, "nameserver " + network.Gateway.String()},
		{"route", `ip route | grep -o 'default via [0-9.]*'`, "default via " + network.Gateway.String()},
		{"low port", `httpd -p 127.0.0.1:80 -h deep; wget -qO- http://localhost/notes.txt`, "notes"},
		{"ping sockets", `cat /proc/sys/net/ipv4/ping_group_range`, "0\t2147483647"},
		{"capabilities", `grep CapEff /proc/self/status; /caps/grep CapEff /proc/self/status`, "CapEff:\t0000000000000000\nCapEff:\t0000000000002000"},
		{"timers", `cat /proc/self/timerslack_ns`, "50000"},
		{"limits", `ulimit -n; ulimit -u; umask`, "1048576\nunlimited\n0022"},
		{"no inherited files", `ls /proc/self/fd | xargs`, "0 1 2 3"},
		{"no inherited signal state", `grep -E 'Sig(Blk|Ign)' /proc/$$/status | cut -f2 | cut -c1-15 | uniq`, "000000000000000"},
		{"orphans", `pid=$(sh -c 'sleep 0.1 >&- & echo $!'); while test -e /proc/$pid; do sleep 0.1; done`, ""},
		{"leftovers", `setsid sleep 1000 & echo $! >/tmp/pid`, ""},
		{"leftovers are dead", `! grep -qs 'State:.[RS]' /proc/$(cat /tmp/pid)/status`, ""},
		{"time", fmt.Sprintf(`test $(date +%%s) -ge %d`, time.Now().Add(-10*time.Minute).Unix()), ""},
		{"user namespaces", `unshare -U true`, ""},
	})
	t.Run("the image's command", func(t *testing.T) { prints(t, box, vm.Command{}, "entry cmd") })
	t.Run("commands that cannot start", func(t *testing.T) { testBadCommands(t, box) })
	t.Run("signals", func(t *testing.T) { testSignals(t, box) })
	t.Run("stop signal", func(t *testing.T) { testStopSignal(t, box) })
	t.Run("output", func(t *testing.T) { testOutput(t, box) })
	t.Run("helper", func(t *testing.T) { testHelper(t, box) })
}

func testBadCommands(t *testing.T, box *vm.VM) {
	for _, c := range []struct {
		command string
		code    int
		text    string
	}{
		{"pyhton", 127, `command not found: "pyhton"`},
		{"ls -l", 127, "each argument"},
		{"./absent", 127, `"/srv/job/absent" does not exist`},
		{"plain", 126, "not executable"},
		{"/bad/plain", 126, "not executable"},
		{"/bad", 126, "is a folder"},
		{"text", 126, "#!"},
		{"python", 126, `interpreter "/usr/bin/python3"`},
		{"crlf", 126, "Windows line endings"},
		{"riscv", 126, "riscv64 architecture"},
	} {
		_, err := box.Run(testContext(t), vm.Command{Entrypoint: []string{c.command}})
		wantSetupError(t, err, c.code, c.text)
	}
	_, err := box.Run(testContext(t), vm.Command{Args: []string{strings.Repeat("x", 200<<10)}})
	wantSetupError(t, err, 126, "too long")
	_, err = box.Run(testContext(t), vm.Command{Entrypoint: []string{}})
	wantSetupError(t, err, 0, "no command")
}

func testSignals(t *testing.T, box *vm.VM) {
	for _, c := range []struct {
		trap   string
		signal syscall.Signal
		code   int
	}{
		{"", syscall.SIGTERM, 143},
		{"trap 'exit 7' TERM;", syscall.SIGTERM, 7},
		{"trap '' TERM;", syscall.SIGKILL, 137},
	} {
		process := started(t, box, script(c.trap+"sleep 1000 & echo ready; wait"))
		must(t, box.Pause())
		must(t, box.Resume())
		must(t, process.Signal(testContext(t), c.signal))
		exit, err := process.Wait(testContext(t))
		if err != nil || exit.Code != c.code || exit.OOM {
			t.Errorf("%q with %v: %+v, %v; want code %d", c.trap, c.signal, exit, err, c.code)
		}
		must(t, process.Signal(testContext(t), c.signal))
	}
}

// testStopSignal stops a service whose child would die of that signal.
func testStopSignal(t *testing.T, box *vm.VM) {
	cmd := script(`sleep 1000 & trap 'kill $!; wait $!; exit $?' USR1; echo ready; wait`)
	cmd.Linger = true
	process := started(t, box, cmd)
	must(t, process.Signal(testContext(t), box.StopSignal()))
	if exit, err := process.Wait(testContext(t)); err != nil || exit.Code != 128+int(syscall.SIGTERM) {
		t.Errorf("got %+v, %v; want the child to have been ended by its parent", exit, err)
	}
}

func testOutput(t *testing.T, box *vm.VM) {
	got := run(t, box, script(`head -c 3000000 /dev/zero; printf 'last\377' >&2; exit 3`))
	if got.Code != 3 || got.stdout != strings.Repeat("\x00", 3000000) || got.stderr != "last\xff" {
		t.Errorf("exit %d, %d bytes of stdout, stderr %q", got.Code, len(got.stdout), got.stderr)
	}
}

func TestImageOfOneFile(t *testing.T) {
	t.Parallel()
	box := boot(t, vm.Config{
		RootDisk: rootDisk(t, file("busybox", 0o755, busyboxProgram(t))),
		Image:    v1.Config{User: "1000:1000", Entrypoint: []string{"/busybox"}},
	})
	applet := func(args ...string) vm.Command { return vm.Command{Args: args} }
	prints(t, box, applet("id"), "uid=1000 gid=1000 groups=1000")
	prints(t, box, applet("touch", "here", "/tmp/there"), "")
	prints(t, box, applet("cat", "/workspace/here", "/etc/resolv.conf"), "nameserver "+network.Gateway.String())

	var calls recorder
	prints(t, box, vm.Command{Entrypoint: []string{"rekindle", "checkpoint", "one"}, Hooks: calls.hooks()}, "")
	calls.want(t, `checkpoint "one"`)

}

func TestUnknownUser(t *testing.T) {
	t.Parallel()
	// The refusal must wait neither for the files nor for their store.
	endless := vm.InitialFile{Path: "endless", Open: func(ctx context.Context) (io.ReadCloser, error) {
		<-ctx.Done()
		return os.Open("/dev/zero")
	}}
	_, err := tryBoot(t, vm.Config{User: "postgres", Files: []vm.InitialFile{endless}})
	wantSetupError(t, err, 0, `unknown user "postgres"`)
}

func TestFilesThatDoNotFit(t *testing.T) {
	t.Parallel()
	_, err := tryBoot(t, vm.Config{Disk: 16 * mib, Files: []vm.InitialFile{given("big", strings.Repeat("x", 17*mib)), given("next", "")}})
	wantSetupError(t, err, 0, `"/workspace/big": the task's files do not fit the disk`)
}
