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

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// libraryRefusal matches the library's own refusals, which have no type.
var libraryRefusal = regexp.MustCompile(`private(/| or )link-local`)

// explain words and classifies a failed request for the named object. It quotes
// no part of a reply but its status, since the rest was meant for the runner alone.
func (r *repository) explain(err error, object string) error {
	registry := r.repo.RegistryStr()
	if refused, ok := errors.AsType[*refusal](err); ok {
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

func (r *repository) explainRefusal(refused *refusal) error {
	registry := r.repo.RegistryStr()
	switch {
	case canonicalHost(refused.host) == canonicalHost(registry):
		return fault.Permanentf("%w. To open this registry to every owner, start the runner with --shared-registry %s", refused, registry)
	case r.shared:
		return fault.Permanentf("%w. If registry %s needs that host, add --shared-registry %.300s", refused, registry, canonicalHost(refused.host))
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

// connectionFailure returns the part of err that tells of the network, if there is one.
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
