package source

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
	"github.com/rekindle-vm/rekindle/runner/network"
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

func (h *Host) registry(owner, text string, pin v1.Hash, publicOnly bool) (Source, error) {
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
	registries := h.Registries
	if publicOnly {
		registries.SingleUser, registries.AllowNet = false, nil
	}
	access, err := registries.access(owner, ref.Context())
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

// Key is empty where there are several owners, because knowing a digest must not grant
// access to its image. An owner finds a cached image by the alias that their own pull set.
func (s *registrySource) Key(context.Context) (string, error) {
	if s.access.SingleUser {
		return imageKey(s.pin), nil
	}
	return "", nil
}

func (s *registrySource) Alias() string { return s.access.qualify(s.ref.Name()) }

// Unchanged is true unless the registry promptly names another image. So a
// cached image starts even when its registry is down, as it would under Docker.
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
	// Registries that limit pulls do not count a HEAD, but not all answer one.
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
	repo, policy := s.ref.Context(), network.NewHostTransport(s.access.AllowNet, newTransport)
	policy.Exempt = s.access.exempt
	limited := rateLimited{policy, &s.host.limits, limitKey{s.access.qualify(repo.Name()), account.Username}, repo.RegistryStr()}
	puller, err := remote.NewPuller(
		remote.WithTransport(sizeLimited{limited}),
		remote.WithAuth(auth),
		remote.WithUserAgent("rekindle"),
		remote.WithRetryBackoff(remote.Backoff{Duration: 200 * time.Millisecond, Factor: 3, Jitter: 0.1, Steps: tries}),
	)
	return &repository{s.access, puller, policy.CloseIdleConnections}, err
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

// libraryRefusal matches the library's own refusals, which have no type.
var libraryRefusal = regexp.MustCompile(`private(/| or )link-local`)

// explain turns a failed request for the named object into an error for the user. It
// quotes only a reply's status, since the rest may be private to the runner.
func (r *repository) explain(err error, object string) error {
	registry := r.repo.RegistryStr()
	if refused, ok := errors.AsType[*network.HostRefusal](err); ok {
		return r.explainRefusal(refused)
	}
	if limit, ok := errors.AsType[*RateLimitError](err); ok {
		return limit
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fault.Permanentf("unknown registry host %s; check the image's name", dns.Name)
	}
	if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.Permanentf("the runner does not trust registry %s: %w", registry, cert)
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return errHugeManifest
	}
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return r.explainStatus(reply.StatusCode, object)
	}
	if cause := connectionFailure(err); cause != nil {
		return fmt.Errorf("ask registry %s: %w", registry, cause)
	}
	if libraryRefusal.MatchString(err.Error()) {
		return fault.Permanentf("registry %s sends the pull on to a private IP address, which is never followed; have it name that host", registry)
	}
	slog.Warn("cannot use a registry's reply", "registry", registry, "error", fmt.Sprintf("%.500v", err))
	return fmt.Errorf("ask registry %s: no valid reply; the runner's log has the details", registry)
}

func (r *repository) explainRefusal(refused *network.HostRefusal) error {
	registry := r.repo.RegistryStr()
	switch {
	case canonicalHost(refused.Host) == canonicalHost(registry):
		return fault.Permanentf("%w. To open this registry to every owner, start the runner with --shared-registry %s", refused, registry)
	case r.shared:
		return fault.Permanentf("%w. If registry %s needs that host, add --shared-registry %.300s", refused, registry, canonicalHost(refused.Host))
	}
	return fault.Permanentf("pull from registry %s: %w", registry, refused)
}

func (r *repository) explainStatus(code int, object string) error {
	registry := r.repo.RegistryStr()
	answer := fmt.Sprintf("registry %s answered %d %s", registry, code, http.StatusText(code))
	switch {
	case code == http.StatusNotFound:
		return fault.Permanentf("not found: registry %s has no %s", registry, object)
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fault.Permanentf("access denied, or the image does not exist (%s); check its name, or %s", answer, r.howToLogIn())
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout:
		return errors.New(answer)
	default:
		return fault.Permanentf("%s", answer)
	}
}

// connectionFailure returns the part of err that describes a network failure, if there is one.
func connectionFailure(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		return os.ErrDeadlineExceeded
	}
	for _, cause := range []error{context.Canceled, io.ErrUnexpectedEOF, io.EOF, http.ErrSchemeMismatch} {
		if errors.Is(err, cause) {
			return cause
		}
	}
	return nil
}
