package cli

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readEnvFile(t *testing.T, text string) (env map[string]string, err error) {
	path := filepath.Join(t.TempDir(), "vars")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	err = setEnvFile(&env)(path)
	return env, err
}

func TestEnvFileValues(t *testing.T) {
	t.Setenv("A", "mine")
	for text, want := range map[string]string{
		`A="sk-1"`:                     "sk-1",
		`A='sk-1' # checked`:           "sk-1",
		"A=Lyon  # checked # twice":    "Lyon",
		"A=Lyon\t# checked":            "Lyon",
		"A=Lyon\u00a0#\u00a0checked":   "Lyon",
		"A=  # to be filled in":        "",
		"A=\t# to be filled in":        "",
		"A=YQ== # base64":              "YQ==",
		"export A = Orléans ":          "Orléans",
		"A=pa$$w#rd$A${A}$":            "pa$$w#rd$A${A}$",
		`A="$2b$12$x #y"`:              "$2b$12$x #y",
		"A=#fff":                       "#fff",
		`A={"a": "it's"}`:              `{"a": "it's"}`,
		`A=C:\new`:                     `C:\new`,
		`A='C:\new'`:                   `C:\new`,
		`A="a\n\"b\""`:                 "a\n\"b\"",
		"A='a\t#b\r\nc= #d= \t#e'\r\n": "a\t#b\nc= #d= \t#e",
		"\ufeff# why\r\nA=1\r\nA=2\r":  "2",
		"\xff\xfeA\x00=\x001\x00":      "1",
		"NOT_SET_HERE\nA":              "mine",
	} {
		if got, err := readEnvFile(t, text); err != nil || !maps.Equal(got, map[string]string{"A": want}) {
			t.Errorf("%q gives %q (%v), want A=%q", text, got, err, want)
		}
	}
}

func TestEnvFileErrorsShowNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"# why\nA=\"hunter2": "line 2: the closing quote is missing",
		"A=1\nB!=hunter2":    "line 2: unexpected character",
		"A hunter2\n":        "line 1: key cannot contain a space",
		"A='a'hunter2":       "after its closing quote",
		"A=hunter2\xe9":      "not UTF-8",
	} {
		if _, err := readEnvFile(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
