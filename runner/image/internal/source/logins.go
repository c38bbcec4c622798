package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
	"github.com/rekindle-vm/rekindle/schemas"
)

// loginsFile is in an owner's folder of secrets, but deeper than a secret's name can reach.
const loginsFile = ".docker/config.json"

// A login is an entry of an owner's loginsFile.
type login struct {
	prefix Prefix
	authn.AuthConfig
}

// ownersLogin returns the owner's closest login for repo, or nil. Docker's own
// reader would also ask helpers and the environment, which hold the runner's.
func (r *Registries) ownersLogin(owner string, repo name.Repository) (*login, error) {
	if r.OwnersDir == "" || !schemas.ValidName(owner) {
		return nil, nil
	}
	data, err := os.ReadFile(filepath.Join(r.OwnersDir, owner, loginsFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	where := fmt.Sprintf("%s/%s in the runner's --secrets-dir", owner, loginsFile)
	if err != nil {
		return nil, fault.Permanentf("read %s: %w", where, errors.Unwrap(err)) // without the host's path
	}
	var file struct{ Auths map[string]authn.AuthConfig }
	if json.Unmarshal(data, &file) != nil { // whose error could quote a password
		return nil, fault.Permanentf("%s is malformed; write it again with `docker login`", where)
	}
	var best login
	for _, key := range slices.Sorted(maps.Keys(file.Auths)) {
		if prefix := loginPrefix(key); prefix.match(repo) > len(best.prefix) {
			best = login{prefix, file.Auths[key]}
		}
	}
	switch {
	case best.prefix == "":
		return nil, nil
	case best.Password+best.IdentityToken+best.RegistryToken == "":
		return nil, fault.Permanentf("%s has no password for %s; write it under auths, since an owner's login cannot use a credential helper", where, repo.RegistryStr())
	}
	return &best, nil
}

// loginPrefix reads a key of auths, which may be a URL whose path means nothing.
func loginPrefix(key string) Prefix {
	if _, rest, isURL := strings.Cut(key, "://"); isURL {
		key, _, _ = strings.Cut(rest, "/")
	}
	prefix, _ := ParsePrefix(key) // an empty one matches nothing
	return prefix
}

// credentials returns what to show the registry.
func (a access) credentials(ctx context.Context) (authn.Authenticator, error) {
	switch {
	case a.login != nil:
		return authn.FromConfig(a.login.AuthConfig), nil
	case a.shared:
		return runnersLogin(ctx, a.repo)
	}
	return authn.Anonymous, nil
}

// howToLogIn says what to do when the registry denies access.
func (a access) howToLogIn() string {
	registry := a.repo.RegistryStr()
	if a.shared && a.login == nil {
		return fmt.Sprintf("run `docker login %s` as the runner's user", registry)
	}
	return fmt.Sprintf("run `docker --config DIR/%s/.docker login %s` on the runner, where DIR is its --secrets-dir", a.owner, registry)
}

// runnersLogin reads Docker's credential files and helpers. Alone, the library
// waits for ever on a helper that hangs, as one behind a locked keyring does.
func runnersLogin(ctx context.Context, repo name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	var auth authn.Authenticator
	done := make(chan error, 1)
	go func() {
		var err error
		auth, err = authn.DefaultKeychain.Resolve(repo)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("read the runner's Docker credentials: %w", err)
		}
		return auth, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the runner's Docker credential helper: %w", ctx.Err())
	}
}
