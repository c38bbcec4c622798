package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

const minTokenLength = 16

// tokenSyntax is that of a bearer token in RFC 6750.
var tokenSyntax = regexp.MustCompile(`^[A-Za-z0-9._~+/-]+=*$`)

// Tokens is the set of bearer tokens that a server accepts. It is safe for concurrent use,
// and the zero value accepts none.
type Tokens struct {
	mu     sync.RWMutex
	grants map[grant]validity
}

type grant struct {
	hash  [sha256.Size]byte // hashes are compared, so that a token's length stays secret too
	owner string            // empty for an administrator
}

func hashToken(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

// validity is done once its grant is revoked.
type validity struct {
	context.Context
	revoke context.CancelFunc
}

// Set replaces the tokens with those of a token file, unless that is malformed. Each line is
// "owner NAME TOKEN" or "admin TOKEN", and # starts a comment. Errors never quote the file,
// since any word on a malformed line may be a token.
func (t *Tokens) Set(file []byte) error {
	grants, err := parseGrants(string(file))
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	next := map[grant]validity{}
	for _, g := range grants {
		v, kept := t.grants[g]
		if delete(t.grants, g); !kept {
			v.Context, v.revoke = context.WithCancel(context.Background())
		}
		next[g] = v
	}
	for _, v := range t.grants {
		v.revoke()
	}
	t.grants = next
	return nil
}

func parseGrants(text string) (grants []grant, _ error) {
	seen := map[[sha256.Size]byte]int{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		g, err := parseGrant(words)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		if first, ok := seen[g.hash]; ok {
			return nil, fmt.Errorf("line %d: the same token is on line %d", i+1, first)
		}
		seen[g.hash] = i + 1
		grants = append(grants, g)
	}
	if len(grants) == 0 {
		return nil, errors.New(`no tokens: add a line "owner NAME TOKEN" or "admin TOKEN"`)
	}
	return grants, nil
}

func parseGrant(words []string) (grant, error) {
	var owner string
	switch {
	case len(words) == 2 && words[0] == "admin":
	case len(words) == 3 && words[0] == "owner":
		if owner = words[1]; !schemas.ValidName(owner) {
			return grant{}, errors.New("an owner's name may hold only letters, digits, - and _")
		}
	default:
		return grant{}, errors.New(`want "owner NAME TOKEN" or "admin TOKEN"`)
	}
	token := words[len(words)-1]
	if len(token) < minTokenLength {
		return grant{}, fmt.Errorf("a token needs at least %d characters; make one with `openssl rand -hex 32`", minTokenLength)
	}
	if !tokenSyntax.MatchString(token) {
		return grant{}, errors.New("a token may hold only letters, digits and . _ ~ + / -, and end in =")
	}
	return grant{hash: hashToken(token), owner: owner}, nil
}

func (t *Tokens) lookup(token string) (owner string, ok bool) {
	owner, valid := t.find(token)
	return owner, valid != nil
}

// find compares token with every grant, so its time does not tell which matched.
func (t *Tokens) find(token string) (owner string, valid context.Context) {
	hash := hashToken(token)
	t.mu.RLock()
	defer t.mu.RUnlock()
	for g, v := range t.grants {
		if subtle.ConstantTimeCompare(hash[:], g.hash[:]) == 1 {
			owner, valid = g.owner, v.Context
		}
	}
	return owner, valid
}

// CutRevoked cuts the connection of a request, a stream or a WebSocket too, when a token that it
// carries is revoked. It lets every request through: who may call is for next to decide.
func (t *Tokens) CutRevoked(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		authorization, _ := bearer(r.Header.Get("Authorization"))
		for _, token := range []string{authorization, r.Header.Get(tokenHeader), r.Header.Get("X-Api-Key")} {
			if token == "" {
				continue
			}
			_, valid := t.find(token)
			watched, end := cutWhenDone(valid, w, r)
			defer end()
			r = watched
		}
		next.ServeHTTP(w, r)
	})
}

// cutWhenDone returns the request to serve, and a function for the handler to defer. With no validity it cuts nothing.
func cutWhenDone(valid context.Context, w http.ResponseWriter, r *http.Request) (_ *http.Request, end func()) {
	if valid == nil {
		return r, func() {}
	}
	ctx, cancel := context.WithCancel(r.Context())
	cut := make(chan struct{})
	stop := context.AfterFunc(valid, func() {
		defer close(cut)
		// The deadlines reach a handler that is blocked on its caller, or has hijacked the connection.
		conn := http.NewResponseController(w)
		_, _ = conn.SetWriteDeadline(time.Now()), conn.SetReadDeadline(time.Now()) // it may be closed already
		cancel()
	})
	return r.WithContext(ctx), func() {
		if cancel(); !stop() {
			<-cut
			panic(http.ErrAbortHandler) // or half an answer could pass for a whole one
		}
	}
}
