package source

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/network"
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

// trusts reports whether requests to a host are spared the network policy. A shared
// repository may have its tokens or its layers on another host that is shared.
func (a access) trusts(host string) bool {
	onHost := func(p Prefix) bool { return strings.HasPrefix(string(p), canonicalHost(host)+"/") }
	return a.SingleUser || a.shared && slices.ContainsFunc(a.Shared, onHost)
}

// qualify adds to a name whose credentials it is used with. Owners for whom that
// is the same get the same answers from the registry, and so can share them.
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

// key is where the repository's image is cached. A manifest that another registry
// serves proves no right to these layers, so each repository has its own disks.
func (a access) key(digest v1.Hash) string {
	if a.SingleUser {
		return imageKey(digest)
	}
	sum := sha256.Sum256([]byte(a.repo.Name()))
	return fmt.Sprintf("repo-%x-%s", sum[:16], imageKey(digest))
}
