package ledger

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Key is a sandbox's secret. All that lets someone into one sandbox is derived
// from it, so any server can check that, and none of it outlives the sandbox.
type Key string

// Sign returns a token for one purpose.
func (k Key) Sign(purpose ...any) string {
	mac := hmac.New(sha256.New, []byte(k))
	_, _ = fmt.Fprintln(mac, purpose...) // a hash takes any write
	return fmt.Sprintf("%.20x", mac.Sum(nil))
}

// Signed reports whether Sign gave a token. A sandbox that last woke under format 1 has no key, and accepts none.
func (k Key) Signed(token string, purpose ...any) bool {
	return k != "" && hmac.Equal([]byte(token), []byte(k.Sign(purpose...)))
}

// Derive returns a key for one holder, from which neither this one nor another holder's can be worked out.
func (k Key) Derive(holder [sha256.Size]byte) Key {
	if k == "" {
		return ""
	}
	return Key(k.Sign("holder", string(holder[:])))
}

func (tx *txn) ensureKey() {
	if tx.Sandbox.Key == "" {
		tx.Sandbox.Key = Key(rand.Text() + rand.Text())
		tx.do("HSET", keysKey, tx.ID, string(tx.Sandbox.Key)+" "+tx.Owner)
	}
}

// FindByKey returns a sandbox whose key matches. It tries the keys of all.
func (l *Ledger) FindByKey(ctx context.Context, matches func(owner string, key Key) bool) (*Entry, error) {
	scan, id := l.redis.scanHash(ctx, keysKey), ""
	for text := range scan.Vals(ctx) {
		if id == "" {
			id = text
		} else if key, owner, _ := strings.Cut(text, " "); matches(owner, Key(key)) {
			return l.Peek(ctx, id)
		} else {
			id = ""
		}
	}
	return nil, cmp.Or(scan.Err(), ErrNotFound)
}

// InterpreterPort is where the image for E2B's code interpreter runs any code that it is sent.
const InterpreterPort = 49999

// Public reports whether a port's URL needs no token.
func (s *Sandbox) Public(port int) bool {
	return slices.Contains(s.PublicPorts, port) || s.AllPortsPublic && port != InterpreterPort && port != schemas.E2BPort
}

// Label is what follows the port in the host names of a sandbox: a hyphen and its id, or else an alias.
func (r *Record) Label() string { return cmp.Or(aliasOf(r.SandboxID()), "-"+r.SandboxID()) }

// aliasOf is empty for an id that DNS and browsers leave as it is.
func aliasOf(id string) string {
	if len("65535-"+id) <= 63 && id == strings.ToLower(id) && !strings.HasSuffix(id, "-") {
		return ""
	}
	return fmt.Sprintf("x%.16x", sha256.Sum256([]byte(id)))
}

// FindByLabel is Peek for a sandbox's label.
func (l *Ledger) FindByLabel(ctx context.Context, label string) (*Entry, error) {
	if id, isID := strings.CutPrefix(label, "-"); isID {
		return l.Peek(ctx, SandboxKey(id))
	}
	ids, _, err := l.page(ctx, aliasIndex(label), "", 1)
	if len(ids) == 0 {
		return nil, cmp.Or(err, ErrNotFound)
	}
	return l.Peek(ctx, ids[0])
}
