package vmm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

func TestATemplateIsRereadOnlyWhileItIsTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "memory")
	must(t, os.WriteFile(path, []byte("local"), 0o600))
	pages := rereader(path, template.Stamp(path))(func(yield func(snapshot.Page, error) bool) {
		yield(snapshot.Page{Data: []byte("store")}, nil)
	})
	expect := func(when, want string) {
		t.Helper()
		var got string
		for page, err := range pages {
			must(t, err)
			got += string(page.Data[:5])
		}
		if got != want {
			t.Errorf("%s: read %q, want %q", when, got, want)
		}
	}
	expect("unchanged", "local")
	must(t, os.WriteFile(path, []byte("rebuilt"), 0o600))
	expect("rebuilt", "store")
	must(t, os.Remove(path))
	expect("evicted", "store")
}
