package vm

import (
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestCommandLine(t *testing.T) {
	image := v1.Config{Entrypoint: []string{"entry"}, Cmd: []string{"cmd"}}
	for want, cmd := range map[string]Command{
		"entry cmd":  {},
		"entry mine": {Args: []string{"mine"}},
		"entry":      {Args: []string{}},
		"other":      {Entrypoint: []string{"other"}},
		"other mine": {Entrypoint: []string{"other"}, Args: []string{"mine"}},
		"mine":       {Entrypoint: []string{""}, Args: []string{"mine"}},
		"":           {Entrypoint: []string{}},
	} {
		if got := strings.Join(commandLine(image, cmd), " "); got != want {
			t.Errorf("entrypoint %q and command %q: got %q, want %q", cmd.Entrypoint, cmd.Args, got, want)
		}
	}
}

func TestStopSignal(t *testing.T) {
	for name, want := range map[string]syscall.Signal{
		"SIGQUIT": syscall.SIGQUIT, "winch": syscall.SIGWINCH, "2": syscall.SIGINT, "SIGRTMIN+3": 37,
		"": syscall.SIGTERM, "SIGNONE": syscall.SIGTERM, "0": syscall.SIGTERM, "-9": syscall.SIGTERM, "265": syscall.SIGTERM,
	} {
		if got := (&VM{config: Config{Image: v1.Config{StopSignal: name}}}).StopSignal(); got != want {
			t.Errorf("%q: got %d, want %d", name, got, want)
		}
	}
}
