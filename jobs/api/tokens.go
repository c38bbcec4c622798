package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

const minTokenLength = 16

// tokenSyntax is that of a bearer token in RFC 6750.
var tokenSyntax = regexp.MustCompile(`^[A-Za-z0-9._~+/-]+=*$`)

// Tokens is the set of bearer tokens that a server accepts.
type Tokens struct{ grants []grant }

type grant struct {
	hash  [sha256.Size]byte // hashes are compared, so that a token's length stays secret too
	owner string            // empty for an administrator
}

// LoadTokens reads a token file. Each line is "owner NAME TOKEN" or
// "admin TOKEN", and # starts a comment. Errors never quote the file, since
// any word on a malformed line may be a token.
func LoadTokens(path string) (*Tokens, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read token file: %w", err)
	}
	tokens, err := parseTokens(string(data))
	if err != nil {
		return nil, fmt.Errorf("read token file %s: %w", path, err)
	}
	return tokens, nil
}

func parseTokens(text string) (*Tokens, error) {
	var tokens Tokens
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
		tokens.grants = append(tokens.grants, g)
	}
	if len(tokens.grants) == 0 {
		return nil, errors.New(`no tokens: add a line "owner NAME TOKEN" or "admin TOKEN"`)
	}
	return &tokens, nil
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
	return grant{hash: sha256.Sum256([]byte(token)), owner: owner}, nil
}

// lookup compares token with every grant, so its time does not tell which matched.
func (t *Tokens) lookup(token string) (owner string, ok bool) {
	hash := sha256.Sum256([]byte(token))
	for _, g := range t.grants {
		if subtle.ConstantTimeCompare(hash[:], g.hash[:]) == 1 {
			owner, ok = g.owner, true
		}
	}
	return owner, ok
}
