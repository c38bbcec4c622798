package source

import (
	"context"
	"crypto/sha256"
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
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Registries says what owners may pull, and with whose credentials.
type Registries struct {
	// SingleUser says that every owner is the runner's own user. They pull from
	// any address with its credentials, and may use whatever is cached.
	SingleUser bool
	// Shared are open to every owner, at any address, with the runner's credentials.
	Shared []Prefix
	// AllowNet are the private addresses that any pull may reach.
	AllowNet []network.Range
	// OwnersDir, if set, holds each owner's credentials in OWNER/.docker/config.json.
	OwnersDir string
}

// A Prefix is a registry, or the repositories at and below a path in one. It ends in a slash.
type Prefix string

// ParsePrefix reads HOST[:PORT][/PATH].
func ParsePrefix(text string) (Prefix, error) {
	const leaf = "any/image" // of two elements, so that Docker Hub adds no "library"
	path := strings.TrimSuffix(text, "/") + "/" + leaf
	host, _, _ := strings.Cut(text, "/")
	repo, err := name.NewRepository(path)
	if err != nil || !validRepository(path, repo) || strings.HasPrefix(repo.RepositoryStr()+"/", strings.TrimSuffix(path, leaf)) || strings.ContainsAny(host, "*@") {
		return "", fmt.Errorf("%q is not HOST[:PORT][/PATH], such as registry.example.com:5000 or ghcr.io/acme", text)
	}
	return Prefix(strings.TrimSuffix(string(prefixOf(repo)), leaf+"/")), nil
}

func prefixOf(repo name.Repository) Prefix {
	return Prefix(canonicalHost(repo.RegistryStr()) + "/" + repo.RepositoryStr() + "/")
}

func canonicalHost(host string) string { return strings.TrimSuffix(strings.ToLower(host), ":443") }

// match is the prefix's length if it covers repo, and otherwise 0.
func (p Prefix) match(repo name.Repository) int {
	if strings.HasPrefix(string(prefixOf(repo)), string(p)) {
		return len(p)
	}
	return 0
}

// access is how one owner reaches one repository.
type access struct {
	*Registries
	repo  name.Repository
	owner string
	// shared is set if the operator has opened the repository to this owner.
	shared bool
	// login is the owner's own, if that is the one to use.
	login *login
}

func (r *Registries) access(owner string, repo name.Repository) (access, error) {
	login, err := r.ownersLogin(owner, repo)
	if err != nil {
		return access{}, err
	}
	longest := 0
	for _, p := range r.Shared {
		longest = max(longest, p.match(repo))
	}
	if login != nil && len(login.prefix) < longest {
		login = nil
	}
	return access{Registries: r, repo: repo, owner: owner, shared: r.SingleUser || longest > 0, login: login}, nil
}

// exempt reports whether requests to a host are exempt from the network policy. A shared
// repository may have its tokens or its layers on another host that is shared.
func (a access) exempt(host string) bool {
	onHost := func(p Prefix) bool { return strings.HasPrefix(string(p), canonicalHost(host)+"/") }
	return a.SingleUser || a.shared && slices.ContainsFunc(a.Shared, onHost)
}

// qualify prefixes a name with whose credentials it is pulled with. Owners who get
// the same prefix get the same answers from the registry, and so can share them.
func (a access) qualify(name string) string {
	switch {
	case a.login != nil:
		return "owner " + a.owner + " " + name
	case a.SingleUser:
		return name
	case a.shared:
		return "shared " + name
	}
	return "anonymous " + name
}

// key is where the repository's image is cached. Anyone can serve a copy of a
// manifest without having its layers, so each repository has its own disks.
func (a access) key(digest v1.Hash) string {
	if a.SingleUser {
		return imageKey(digest)
	}
	sum := sha256.Sum256([]byte(a.repo.Name()))
	return fmt.Sprintf("repo-%x-%s", sum[:16], imageKey(digest))
}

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

// credentials returns what to log in to the registry with.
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

// runnersLogin reads Docker's credential files and helpers. The library by itself
// waits for ever on a helper that hangs, as one behind a locked keyring does.
func runnersLogin(ctx context.Context, repo name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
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
