package vm

import (
	"strings"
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
