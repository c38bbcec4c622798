package account

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
)

func TestLookup(t *testing.T) {
	image := fstest.MapFS{
		"etc/passwd": {Data: []byte("# users\nroot:x:0:0::/root:/bin/sh\nbroken\napp:x:1000:100::/home/app:/bin/sh")},
		"etc/group":  {Data: []byte("users:x:100:app\nstaff:x:50:other,app\nwheel:x:10:\n")},
	}
	for spec, want := range map[string]string{
		"":           "{0 0 [0] /root}",
		"app":        "{1000 100 [100 50] /home/app}",
		"1000":       "{1000 100 [100 50] /home/app}",
		"app:wheel":  "{1000 10 [10] /home/app}",
		"7":          "{7 0 [0] /}",
		"7:8":        "{7 8 [8] /}",
		"ghost":      `unknown user "ghost"`,
		"app:ghosts": `unknown group "ghosts"`,
		"4294967295": "unknown user",
	} {
		account, err := Lookup(image, spec)
		if got := fmt.Sprint(account, err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", spec, got, want)
		}
	}
}
