package api

import (
	"context"
	"net/http"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// An Issuer is the token that asked for a link, a cookie or one of E2B's tokens. Those are signed
// with a key that is derived from both the sandbox's and the token, so revoking the token ends them.
type Issuer struct {
	key ledger.Key
	// valid is nil if there is nothing to revoke.
	valid context.Context
}

// KeyFor returns the key with which to sign what a token has asked for.
func (s *server) KeyFor(token string, sandbox ledger.Key) ledger.Key {
	if s.Tokens == nil {
		return sandbox
	}
	return sandbox.Derive(hashToken(token))
}

// FindIssuer tries the key of each token that may use an owner's sandbox, until one fits.
func (s *server) FindIssuer(owner string, sandbox ledger.Key, fits func(ledger.Key) bool) (_ Issuer, found bool) {
	if s.Tokens == nil {
		return Issuer{key: sandbox}, fits(sandbox)
	}
	s.Tokens.mu.RLock()
	defer s.Tokens.mu.RUnlock()
	for g, valid := range s.Tokens.grants {
		if g.owner != "" && g.owner != owner {
			continue
		}
		if key := sandbox.Derive(g.hash); fits(key) {
			return Issuer{key, valid}, true
		}
	}
	return Issuer{}, false
}

// CutIfRevoked is [Tokens.CutRevoked] for a request that the issuer has let in. The handler defers end.
func (i Issuer) CutIfRevoked(w http.ResponseWriter, r *http.Request) (_ *http.Request, end func()) {
	return cutWhenDone(i.valid, w, r)
}
