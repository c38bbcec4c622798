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

// spawn starts a command in a group of its own.
func (a *Agent) spawn(cmd proto.Command) (*process, error) {
	l, err := resolve(cmd)
	if err != nil {
		return nil, err
	}
	a.pruneLingering()
	group, err := a.platform.NewGroup(cmd.OOMGroup)
	if err != nil {
		return nil, err
	}
	p := &process{reaper: a.reaper, group: group, oomGroup: cmd.OOMGroup, linger: cmd.Linger}
	open := p.openPipes
	if cmd.Terminal != nil {
		open = p.openTerminal
	}
	stdio, err := open(l)
	if err == nil {
		err = a.exec(p, l, stdio)
	}
	// The child has its own copies of these, and ours would keep its pipes open.
	for _, f := range stdio {
		_ = f.Close()
	}
	if err != nil {
		a.release(p)
		return nil, err
	}
	return p, nil
}

func (a *Agent) exec(p *process, l launch, stdio []*os.File) (err error) {
	attr := &syscall.ProcAttr{Dir: l.Workdir, Env: l.Env, Sys: &syscall.SysProcAttr{
		Setsid:     true,
		Setctty:    l.Terminal != nil,
		Credential: &syscall.Credential{Uid: l.account.UID, Gid: l.account.GID, Groups: l.account.Groups},
	}}
	for _, f := range stdio {
		attr.Files = append(attr.Files, f.Fd())
	}

	a.frozen.Lock()
	defer a.frozen.Unlock()
	if err := p.group.Enter(attr.Sys); err != nil {
		return err
	}
	if p.pid, p.exited, err = a.reaper.start(l.file, l.Args, attr); err != nil {
		return executable.Explain(l.file, err)
	}
	return nil
}
