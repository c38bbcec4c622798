package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// TestInstalled runs the installed program far from the checkout, with a bare
// environment, and as nobody if the test is root.
func TestInstalled(t *testing.T) {
	prefix, err := os.MkdirTemp("", "rekindle-prefix")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(prefix) })
	home := filepath.Join(prefix, "home")
	// -o: install what is built, without building under the other tests' feet.
	rig.Capture(t, exec.Command("make", "-C", "../..", "-o", "build", "install", "PREFIX="+prefix)).OK(t)
	rig.Capture(t, exec.Command("sh", "-c", `chmod 755 "$1" && mkdir -m 777 "$2"`, "sh", prefix, home)).OK(t)

	installed := func(args ...string) *exec.Cmd {
		// Beside the other tests, the emulated demo can take longer than any one wait may.
		cmd := exec.CommandContext(t.Context(), filepath.Join(prefix, "bin", "rekindle"), args...)
		cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + home, "TMPDIR=" + home}
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		return cmd
	}

	t.Run("demo", func(t *testing.T) {
		reports := filepath.Join(home, "reports")
		rig.Contains(t, rig.Capture(t, installed("demo", "--reports", reports)).OK(t), reports)
		if found, _ := filepath.Glob(filepath.Join(reports, "*", "report.md")); len(found) != 5 {
			t.Errorf("reports are %v, want five", found)
		}
	})
	var findings string
	t.Run("doctor", func(t *testing.T) {
		findings = rig.Capture(t, installed("doctor")).OK(t)
		rig.Contains(t, findings, "qemu", "redis")
	})
	t.Run("dev", func(t *testing.T) {
		cmd := installed("dev", "--nats-listen", "127.0.0.1:0")
		cmd.Env = append(cmd.Env, "REKINDLE_LISTEN=127.0.0.1:0", "REKINDLE_NAME=from-env")
		dev := rig.Start(t, cmd)
		dev.CLI(t, "run", "--id", "empty", "oci:"+filepath.Join(prefix, "share", "rekindle", "research"))
		if s := status(t, dev, "empty"); len(s.Attempts) != 1 || s.Attempts[0].Runner != "from-env" || s.Attempts[0].Outcome != "exit" {
			t.Errorf("the workload, given no URL, should have run and complained: %+v", s)
		}
		if strings.Contains(findings, "pick emulated QEMU") {
			redis := "unix://" + filepath.Join(home, ".local", "state", "rekindle", "redis", "redis.sock")
			for _, driver := range []string{"auto", "qemu"} {
				runner := installed("runner", "--driver", driver, "--dir", filepath.Join(home, "runner"), "--nats-url", dev.NATSURL, "--redis-url", redis)
				rig.Contains(t, rig.Capture(t, runner).Stderr, "no security boundary", "--driver qemu-tcg")
			}
		}
		dev.Stop(t)
		if _, err := os.Stat(filepath.Join(home, ".local", "state", "rekindle", "redis")); err != nil {
			t.Errorf("the data is not in the XDG state folder: %v", err)
		}
	})
}
