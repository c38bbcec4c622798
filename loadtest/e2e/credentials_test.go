package e2e

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDevWithTokensClosesItsStores(t *testing.T) {
	t.Parallel()
	dir, tokens := t.TempDir(), filepath.Join(t.TempDir(), "tokens")
	stores := []string{filepath.Join(dir, "nats"), filepath.Join(dir, "redis")}
	err := errors.Join(os.WriteFile(tokens, []byte("admin 0123456789abcdef\n"), 0o600), os.Mkdir(stores[0], 0o755), os.Mkdir(stores[1], 0o755))
	if err != nil {
		t.Fatal(err)
	}
	var passwords []string
	for range 2 {
		d := rig.QuickDev(t, dir, "--token-file", tokens)
		address, err := url.Parse(d.NATSURL)
		if err != nil {
			t.Fatal(err)
		}
		for _, user := range []string{"", "rekindle@", "rekindle:wrong@"} {
			if _, err := nats.Connect("nats://" + user + address.Host); !errors.Is(err, nats.ErrAuthorization) {
				t.Errorf("connecting as %q gave %v", user, err)
			}
		}
		conn, rejections := subscribe(t, d, schemas.RejectedSubject)
		if err := conn.Publish(schemas.SubmitSubject, []byte("{}")); err != nil {
			t.Fatal(err)
		}
		rig.Contains(t, nextEvent(t, rejections).Message, "image")
		d.Stop(t)

		password, _ := address.User.Password()
		if rig.Contains(t, d.Log(), filepath.Join(dir, "nats", "url")); strings.Contains(d.Log(), password) {
			t.Error("the log shows the password")
		}
		passwords = append(passwords, password)
	}
	if passwords[0] != passwords[1] {
		t.Error("a restart changed the password")
	}
	for _, path := range append(stores, filepath.Join(dir, "nats", "url")) {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("others may use %s (%v)", path, err)
		}
	}
}
