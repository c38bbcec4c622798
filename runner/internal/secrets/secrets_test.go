package secrets

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{
		"KEY": {Data: []byte("\ufeffshared\r\n")}, "ann/KEY": {Data: []byte("ann's\n")}, "ann/OWN": {Data: []byte("x")}, "BINARY": {Data: []byte{0}},
		"ann/.docker/config.json": {Data: []byte("{}")},
	}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ owner, name, want string }{
		{"ann", "KEY", "ann's"},
		{"bo", "KEY", "shared"},
		{"KEY", "KEY", "shared"},
		{"bo", "OWN", "secret OWN: unknown"},
		{"bo", "ann", "secret ann: unknown"},
		{"bo", "ann/OWN", "secret ann/OWN: not a valid name"},
		{"ann", ".docker", "secret .docker: unknown"},
		{"ann", ".docker/config.json", "secret .docker/config.json: not a valid name"},
		{"..", "KEY", "secret KEY: not a valid name"},
		{"bo", "BINARY", "secret BINARY: its file must be text"},
	} {
		values, err := Dir(dir).Load(c.owner, []string{c.name})
		if err == nil && values[c.name] != c.want || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s of %s: got %q, %v; want %q", c.name, c.owner, values, err, c.want)
		}
	}
}

func TestMaskHoldsHoweverTheStreamIsCut(t *testing.T) {
	mask := NewMask(map[string]string{"A": "abc", "B": "abcdef", "C": "x\"<y", "EMPTY": ""})
	const text, want = `aabc abcdef abcde x"<y "x\"<y" "x\"\u003cy" ab`, `a*** *** ***de *** "***" "***" ab`
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		w := mask.Writer(&got)
		for part := range slices.Chunk([]byte(text), size) {
			if _, err := w.Write(part); err != nil {
				t.Fatal(err)
			}
		}
		if err := w.Close(); err != nil || got.String() != want {
			t.Fatalf("in writes of %d: got %s, %v", size, &got, err)
		}
	}
	if got := NewMask(map[string]string{"PEM": "a\nb"}).String("a\nb a\r\nb"); got != "*** ***" {
		t.Errorf("a value of two lines, in a pipe and on a terminal: got %q", got)
	}
	if name, found := mask.Find([]byte("..abcdef..")); !found || name != "B" {
		t.Errorf("found %q", name)
	}
}
