package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/internal/executable"
	"github.com/rekindle-vm/rekindle/guest/internal/layout"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// launch is a command resolved against the image.
type launch struct {
	proto.Command
	file    string
	account account.Account
}

func resolve(cmd proto.Command) (launch, error) {
	if len(cmd.Args) == 0 {
		return launch{}, proto.Permanentf("no command to run")
	}
	user, err := lookupUser(cmd.User)
	if err != nil {
		return launch{}, err
	}
	if info, err := os.Stat(cmd.Workdir); err != nil || !info.IsDir() || !user.Can(info, 1) {
		return launch{}, proto.Permanentf("user %d cannot enter the working folder %q", user.UID, cmd.Workdir)
	}
	if getenv(cmd.Env, "HOME") == "" {
		cmd.Env = setenv(cmd.Env, "HOME", user.Home)
	}
	folders := filepath.SplitList(getenv(cmd.Env, "PATH"))
	if !slices.Contains(folders, layout.SystemBin) {
		cmd.Env = setenv(cmd.Env, "PATH", strings.Join(append(folders, layout.Bin), ":"))
	}
	file, err := executable.Find(cmd.Args[0], getenv(cmd.Env, "PATH"), cmd.Workdir, user)
	return launch{Command: cmd, file: file, account: user}, err
}

func getenv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func setenv(env []string, name, value string) []string {
	env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(env, name+"="+value)
}

// spawn starts the command's main process.
func (c *command) spawn(l launch) error {
	open := c.openPipes
	if l.Terminal != nil {
		open = c.openTerminal
	}
	stdio, err := open(l)
	if err == nil {
		err = c.exec(l, stdio)
	}
	// The child has its own copies of these, and ours would keep its pipes open.
	for _, f := range stdio {
		_ = f.Close()
	}
	return err
}

func (c *command) exec(l launch, stdio []*os.File) (err error) {
	attr := &syscall.ProcAttr{Dir: l.Workdir, Env: l.Env, Sys: &syscall.SysProcAttr{
		Setsid:     true,
		Setctty:    l.Terminal != nil,
		Credential: &syscall.Credential{Uid: l.account.UID, Gid: l.account.GID, Groups: l.account.Groups},
	}}
	for _, f := range stdio {
		attr.Files = append(attr.Files, f.Fd())
	}

	c.agent.frozen.Lock()
	defer c.agent.frozen.Unlock()
	if err := c.group.Enter(attr.Sys); err != nil {
		return err
	}
	if c.pid, c.exited, err = c.agent.reaper.start(l.file, l.Args, attr); err != nil {
		return executable.Explain(l.file, err)
	}
	return nil
}
