package source

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

func TestNetworkErrors(t *testing.T) {
	repo := repository{access: access{repo: name.MustParseReference("registry.invalid/app").Context()}}
	for _, tc := range []struct {
		err       error
		want      string
		permanent bool
	}{
		{&net.DNSError{Name: "registry.invalid", IsNotFound: true}, "unknown registry host registry.invalid", true},
		{&net.DNSError{Err: "server misbehaving", IsTemporary: true}, "server misbehaving", false},
		{&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}, "does not trust", true},
		{os.ErrDeadlineExceeded, "timeout", false},
	} {
		err := repo.explain(&url.Error{Op: "Get", Err: &net.OpError{Op: "dial", Err: tc.err}}, "app")
		if !strings.Contains(err.Error(), tc.want) || fault.IsPermanent(err) != tc.permanent {
			t.Errorf("got %v (permanent: %t), want %q (permanent: %t)", err, fault.IsPermanent(err), tc.want, tc.permanent)
		}
	}
}

func TestOnlySilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		const trickled = 10
		go func() {
			for range trickled {
				time.Sleep(idleTimeout - time.Second)
				if _, err := server.Write([]byte{0}); err != nil {
					t.Error(err)
				}
			}
		}()
		var got int
		var err error
		for n := 0; err == nil; got += n {
			n, err = idleTimeoutConn{client}.Read(make([]byte, 1))
		}
		if got != trickled || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("read %d bytes and then %v, want %d and a timeout", got, err, trickled)
		}
	})
}

// Parsing contacts nothing, so these may be references to a public registry.
func TestParse(t *testing.T) {
	for ref, want := range map[string]string{
		"python":                     "index.docker.io/library/python:latest",
		"docker.io/library/python:3": "index.docker.io/library/python:3",
		"blob:1":                     "index.docker.io/library/blob:1",
		"localhost:5000/a/b_c":       "localhost:5000/a/b_c:latest",
		"":                           "invalid reference",
		"Python":                     "invalid reference",
		"./image.tar":                "invalid reference",
		"/srv/image":                 "invalid reference",
		"docker-daemon:app":          "submit the task with the CLI",
	} {
		src, err := (&Host{Registries: Registries{SingleUser: true}}).Parse("ann", ref, "", false, nil)
		if err != nil {
			if !strings.Contains(err.Error(), want) || !fault.IsPermanent(err) {
				t.Errorf("Parse(%q) = %v, want %s", ref, err, want)
			}
		} else if src.Alias() != want {
			t.Errorf("Parse(%q) = %s, want %s", ref, src.Alias(), want)
		}
	}
}

func TestPrefixes(t *testing.T) {
	for _, c := range []struct {
		prefix, image string
		covers        bool
	}{
		{"docker.io", "python", true},
		{"docker.io/acme", "acme/app", true},
		{"docker.io/acme", "acme", false},
		{"GHCR.io:443/acme/", "ghcr.io/acme/app", true},
		{"ghcr.io/acme/app", "ghcr.io/acme/app", true},
		{"ghcr.io/acme", "ghcr.io/acme-rival/app", false},
		{"ghcr.io", "ghcr.io.example.com/app", false},
		{"localhost:5000", "localhost:50000/app", false},
	} {
		prefix, err := ParsePrefix(c.prefix)
		repo, _ := name.NewRepository(c.image)
		if covers := prefix.match(repo) > 0; err != nil || covers != c.covers {
			t.Errorf("%s covers %s: %t, %v", c.prefix, c.image, covers, err)
		}
	}
	for _, text := range []string{"", "/", "acme", "acme/app", "https://ghcr.io", "*.example.com", "ghcr.io/a/../b", "ghcr.io/app:1", "me:pw@ghcr.io"} {
		if prefix, err := ParsePrefix(text); err == nil {
			t.Errorf("%q is taken for %s", text, prefix)
		}
	}
}
