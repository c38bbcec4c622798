package rig

import (
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
)

// Daemon is a running `rekindle dev`, `server` or `runner`.
type Daemon struct {
	// URL and NATSURL are set if it has those parts.
	URL, NATSURL string
	// Token is sent by Client and CLI.
	Token string

	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Dev starts `rekindle dev` on free ports, with its data in dir.
func Dev(t testing.TB, dir string, flags ...string) *Daemon {
	t.Helper()
	return dev(t, dir, append(RunnerFlags(t, dir), flags...))
}

// QuickDev is Dev with [QuickRunnerFlags].
func QuickDev(t testing.TB, dir string, flags ...string) *Daemon {
	t.Helper()
	return dev(t, dir, append(QuickRunnerFlags(t, dir), flags...))
}

func dev(t testing.TB, dir string, flags []string) *Daemon {
	t.Helper()
	d := Start(t, exec.Command(Program(t), append([]string{"dev", "--listen", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0"}, flags...)...))
	if withPassword, err := os.ReadFile(filepath.Join(dir, "nats", "url")); err == nil {
		d.NATSURL = strings.TrimSpace(string(withPassword))
	}
	return d
}

// RunnerFlags choose the data folder, and the driver under test. That is emulated
// QEMU unless REKINDLE_TEST_DRIVER says otherwise, which spares each daemon the search.
func RunnerFlags(t testing.TB, dir string) []string {
	t.Helper()
	return runnerFlags(t, dir, "qemu-tcg")
}

// QuickRunnerFlags is RunnerFlags for a test in which the driver plays no part. It
// takes gVisor where that works, which is much quicker than emulation.
func QuickRunnerFlags(t testing.TB, dir string) []string {
	t.Helper()
	if vmtest.CheckGVisor(t) != nil {
		return RunnerFlags(t, dir)
	}
	return runnerFlags(t, dir, "gvisor")
}

// runnerFlags lets all daemons share their templates, and the knowledge that their driver boots.
func runnerFlags(t testing.TB, dir, driver string) []string {
	t.Helper()
	driver = cmp.Or(os.Getenv("REKINDLE_TEST_DRIVER"), driver)
	templates, vms := vmtest.TemplateDir(), filepath.Join(dir, "vms")
	err := cmp.Or(os.MkdirAll(vms, 0o700), os.Symlink(templates+"-"+driver+".json", filepath.Join(vms, "driver.json")))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		t.Fatal(err)
	}
	return []string{"--dir", dir, "--templates", templates, "--driver", driver}
}

var (
	httpLine = regexp.MustCompile(`(?m)^HTTP  (\S+)\n`)
	natsLine = regexp.MustCompile(`(?m)^NATS  (\S+)\n`)
)

// Start starts a daemon and waits until it is ready. At the end of the test it
// is killed, and its log is printed if the test has failed.
func Start(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := &Daemon{cmd: cmd, log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(d.log)
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // a test that times out runs no clean-up
	if err := cmp.Or(cmd.Start(), log.Close()); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // Stop reads the exit code
		close(d.exited)
	}()
	t.Cleanup(func() {
		if d.Kill(t); t.Failed() {
			t.Logf("log of %s:\n%s", cmd, d.Log())
		}
	})
	ready := map[string]*regexp.Regexp{"runner": regexp.MustCompile("runner ready"), "server": httpLine, "dev": natsLine}[cmd.Args[1]]
	Eventually(t, "the daemon is ready", func() bool {
		select {
		case <-d.exited:
			t.Fatal("the daemon exited")
		default:
		}
		return ready.MatchString(d.Log())
	})
	d.URL, d.NATSURL = submatch(httpLine, d.Log()), submatch(natsLine, d.Log())
	return d
}

func submatch(re *regexp.Regexp, text string) string {
	if match := re.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// Log is all that the daemon has printed.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.log) // Start created it
	return string(text)
}

// PID is the daemon's process id.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Descendants lists the processes below the daemon, with their names.
func (d *Daemon) Descendants() map[int]string {
	found := map[int]string{}
	for next := []int{d.PID()}; len(next) > 0; next = next[1:] {
		lists, _ := filepath.Glob("/proc/" + strconv.Itoa(next[0]) + "/task/*/children")
		for _, list := range lists {
			text, _ := os.ReadFile(list) // the thread may have ended
			for field := range strings.FieldsSeq(string(text)) {
				pid, _ := strconv.Atoi(field)
				name, _ := os.ReadFile("/proc/" + field + "/comm")
				found[pid], next = strings.TrimSpace(string(name)), append(next, pid)
			}
		}
	}
	return found
}

// Monitors lists the processes of the daemon's VMs. For a while after a start, one of them may be making a template.
func (d *Daemon) Monitors() (pids []int) {
	for pid, name := range d.Descendants() {
		if strings.HasPrefix(name, "qemu") || name == "firecracker" {
			pids = append(pids, pid)
		}
	}
	return pids
}

// OnlyMonitor is the process of the one VM that the daemon runs, once no template is being made beside it.
func (d *Daemon) OnlyMonitor(t testing.TB) int {
	t.Helper()
	var pids []int
	Eventually(t, "the daemon has one VM", func() bool {
		pids = d.Monitors()
		return len(pids) == 1
	})
	return pids[0]
}

// AwaitNoVM returns once the daemon runs no VM.
func (d *Daemon) AwaitNoVM(t testing.TB) {
	t.Helper()
	Eventually(t, "the daemon has no VM", func() bool { return len(d.Monitors()) == 0 })
}

// Kill is kill -9. It fails the test if a process that the daemon started lives on.
func (d *Daemon) Kill(t testing.TB) {
	t.Helper()
	select {
	case <-d.exited:
		return
	default:
	}
	descendants := d.Descendants()
	_ = d.cmd.Process.Kill() // it may just have exited
	<-d.exited
	for pid, name := range descendants {
		Eventually(t, name+" has died with its daemon", func() bool {
			stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

// Stop sends SIGTERM, and fails the test unless the daemon exits 0.
func (d *Daemon) Stop(t testing.TB) {
	t.Helper()
	if err := d.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	select {
	case <-d.exited:
	case <-Context(t).Done():
		t.Fatal("the daemon did not stop")
	}
	if code := d.cmd.ProcessState.ExitCode(); code != 0 {
		t.Fatalf("the daemon exited with code %d", code)
	}
}

// Client is a Go client of the daemon.
func (d *Daemon) Client(t testing.TB) *client.Client {
	t.Helper()
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	c, err := client.New(d.URL, client.WithToken(d.Token), client.WithHTTPClient(&http.Client{Transport: transport}))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Command is a client command that is aimed at the daemon.
func (d *Daemon) Command(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(Context(t), Program(t), args...)
	cmd.Env = append(os.Environ(), "REKINDLE_URL="+d.URL, "REKINDLE_TOKEN="+d.Token)
	return cmd
}

// CLI runs a client command against the daemon.
func (d *Daemon) CLI(t testing.TB, args ...string) Result {
	t.Helper()
	return Capture(t, d.Command(t, args...))
}
