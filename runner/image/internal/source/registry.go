package source

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// tagTimeout is how long a cached image waits to hear whether its tag has moved.
const tagTimeout = 3 * time.Second

// A registrySource is a tag or a digest in a repository.
type registrySource struct {
	host   *Host
	access access
	ref    name.Reference
	pin    v1.Hash // set when ref is a digest
}

func (h *Host) registry(owner, text string, pin v1.Hash) (Source, error) {
	if strings.Contains(text, "://") {
		return nil, fault.Permanentf("invalid reference: write it without a URL scheme, as in registry.example.com/team/app:1.0")
	}
	ref, err := name.ParseReference(text)
	if err != nil || !validRepository(text, ref.Context()) {
		return nil, fault.Permanentf("invalid reference: want [REGISTRY/]NAME[:TAG][@sha256:HEX] with a lower-case name, oci:PATH or docker-archive:PATH")
	}
	if d, ok := ref.(name.Digest); ok && !isSet(pin) {
		if pin, err = v1.NewHash(d.DigestStr()); err != nil {
			return nil, fault.Permanentf("invalid reference: %w", err)
		}
	}
	if isSet(pin) {
		ref = ref.Context().Digest(pin.String())
	}
	access, err := h.Registries.access(owner, ref.Context())
	if err != nil {
		return nil, err
	}
	return &registrySource{h, access, ref, pin}, nil
}

// validRepository refuses what the parser lets through: file paths, and
// elements such as ".." that would change a request's URL.
func validRepository(text string, repo name.Repository) bool {
	for element := range strings.SplitSeq(repo.RepositoryStr(), "/") {
		if element == "" || strings.Trim(element, "._-") != element {
			return false
		}
	}
	return !strings.HasPrefix(text, "/") && !strings.HasPrefix(text, ".")
}

// Key is withheld where there are several owners, since to know a digest is no
// right to its image. They reach a cached one by an alias, which a pull earns.
func (s *registrySource) Key(context.Context) (string, error) {
	if s.access.SingleUser {
		return imageKey(s.pin), nil
	}
	return "", nil
}

func (s *registrySource) Alias() string { return s.access.qualify(s.ref.Name()) }

// Unchanged is true unless the registry promptly names another image. So a
// cached image starts whatever ails its registry, as it would under Docker.
func (s *registrySource) Unchanged(ctx context.Context, digest string) bool {
	if isSet(s.pin) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, tagTimeout)
	defer cancel()
	repo, err := s.dial(ctx, 1)
	if err != nil {
		return true
	}
	defer repo.close()
	// Registries that ration pulls do not count a HEAD, but not all answer one.
	if head, err := repo.puller.Head(ctx, s.ref); err == nil {
		return head.Digest.String() == digest
	}
	got, err := repo.puller.Get(ctx, s.ref)
	return err != nil || got.Digest.String() == digest
}

func (s *registrySource) Open(ctx context.Context) (*Image, error) {
	repo, err := s.dial(ctx, 3)
	if err != nil {
		return nil, err
	}
	img, err := repo.image(ctx, s.ref)
	if err != nil {
		repo.close()
		return nil, err
	}
	img.host, img.remote, img.cleanup = s.host, true, repo.close
	return img, nil
}

// A repository is a session with a registry.
type repository struct {
	access
	puller *remote.Puller
	close  func()
}

// dial prepares a session in which each request gets the given number of tries.
func (s *registrySource) dial(ctx context.Context, tries int) (*repository, error) {
	auth, err := s.access.credentials(ctx)
	if err != nil {
		return nil, err
	}
	account, err := auth.Authorization()
	if err != nil {
		return nil, err
	}
	repo, guard := s.ref.Context(), newGuard(s.access)
	limited := rateLimited{guard, &s.host.limits, limitKey{s.access.qualify(repo.Name()), account.Username}, repo.RegistryStr()}
	puller, err := remote.NewPuller(
		remote.WithTransport(shortReplies{limited}),
		remote.WithAuth(auth),
		remote.WithUserAgent("rekindle"),
		remote.WithRetryBackoff(remote.Backoff{Duration: 200 * time.Millisecond, Factor: 3, Jitter: 0.1, Steps: tries}),
	)
	return &repository{s.access, puller, guard.close}, err
}

func (r *repository) image(ctx context.Context, ref name.Reference) (*Image, error) {
	top, err := r.puller.Get(ctx, ref)
	if err != nil {
		return nil, r.explain(err, ref.Name())
	}
	img, err := describe(ctx, r, top.Digest, top.Manifest)
	if err != nil {
		return nil, err
	}
	img.Key, img.PinnedAlias = r.key(top.Digest), r.qualify(r.repo.Digest(img.Digest).Name())
	return img, nil
}

func (r *repository) manifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	got, err := r.puller.Get(ctx, r.repo.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err, digest.String())
	}
	return got.Manifest, nil
}

func (r *repository) config(ctx context.Context, digest v1.Hash) ([]byte, error) {
	body, err := r.blob(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer discard(body)
	return readDocument(body, digest)
}

func (r *repository) blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	l, err := r.puller.Layer(ctx, r.repo.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err, digest.String())
	}
	body, err := l.Compressed()
	if err != nil {
		return nil, r.explain(err, digest.String())
	}
	return body, nil
}
