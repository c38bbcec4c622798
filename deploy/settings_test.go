package deploy

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// A daemon ignores a variable that it does not know, and no test runs the manifests.
func TestSettingsExist(t *testing.T) {
	setting := regexp.MustCompile(`(?m)(?:[-,] "?--|^REKINDLE_)([\w-]+)=`)
	for file, command := range map[string]string{
		"kubernetes/server.yaml": "server",
		"kubernetes/runner.yaml": "runner",
		"../docs/operating.md":   "runner",
		"../docs/fleet.md":       "runner",
	} {
		help, err := exec.Command("../build/bin/rekindle", command, "--help").Output()
		if err != nil {
			t.Fatalf("%v: run `make build`", err)
		}
		text, err := os.ReadFile(file)
		matches := setting.FindAllSubmatch(text, -1)
		if len(matches) == 0 {
			t.Errorf("found no settings in %s (error %v)", file, err)
		}
		for _, match := range matches {
			if flag := "--" + strings.ReplaceAll(strings.ToLower(string(match[1])), "_", "-"); !strings.Contains(string(help), flag+" ") {
				t.Errorf("%s sets %s, which `rekindle %s` lacks", file, flag, command)
			}
		}
	}
}

// Runners with keys of their own still work, so nothing else would notice that they lose each other's snapshots.
func TestFleetsShareAKey(t *testing.T) {
	for file, setting := range map[string]string{"kubernetes/runner.yaml": "- --key-file=", "../docs/fleet.md": "\nREKINDLE_KEY_FILE="} {
		if text, err := os.ReadFile(file); !strings.Contains(string(text), setting) {
			t.Errorf("%s lacks %q (error %v)", file, setting, err)
		}
	}
}
