package schemas

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits of a secret's value.
const (
	// MaxSecretBytes stays below the kernel's limit on one variable.
	MaxSecretBytes = 64 << 10
	// A value that is bound to hosts goes in a header. A short one would be found, and masked, in any answer.
	minBoundBytes, maxBoundBytes     = 8, 8 << 10
	maxSecretHosts, maxSecretHeaders = 64, 16
)

// DefaultSecretHeaders are those in which services usually take a credential.
var DefaultSecretHeaders = []string{
	"Authorization", "X-Api-Key", "Api-Key", "Apikey", "X-Auth-Token", "X-Goog-Api-Key", "Private-Token", "X-Subscription-Token",
	"Ocp-Apim-Subscription-Key",
}

// SecretSpec sets a secret. With neither Hosts nor Expose, it changes only the value of one that exists.
type SecretSpec struct {
	Value   string   `json:"value" doc:"No call ever returns it."`
	Hosts   []string `json:"hosts,omitempty" doc:"The guest gets a placeholder, and HTTPS requests to these get the value: each a domain, *.DOMAIN or an address, with :PORT unless that is 443."`
	Headers []string `json:"headers,omitempty" doc:"The headers in which the placeholder is replaced. Default: the usual ones for credentials."`
	Expose  bool     `json:"expose,omitempty" doc:"The guest gets the value itself, as a variable."`
}

// Secret is all that can be read of a stored secret.
type Secret struct {
	Name      string    `json:"name" doc:"What a task lists under secrets, and the name of its variable."`
	Owner     string    `json:"owner"`
	Hosts     []string  `json:"hosts,omitempty"`
	Headers   []string  `json:"headers,omitempty"`
	Expose    bool      `json:"expose,omitempty"`
	KeyID     string    `json:"key_id" doc:"Names the key that it is encrypted under."`
	UpdatedAt time.Time `json:"updated_at"`
}

// SecretPage is one page of a listing, the last to be set first.
type SecretPage struct {
	Secrets []Secret `json:"secrets"`
	Next    string   `json:"next" doc:"The cursor of the next page; empty on the last."`
}

// Rekeyed is the outcome of encrypting all secrets under the server's key.
type Rekeyed struct {
	KeyID      string   `json:"key_id"`
	Changed    int      `json:"changed"`
	Unreadable []string `json:"unreadable,omitempty" doc:"Up to 100 secrets, as OWNER/NAME, that are under a key which the server lacks."`
}

// ParseSecret takes JSON alone, since the errors of a richer parser could quote the value.
func ParseSecret(data []byte) (s SecretSpec, _ error) {
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	dec.DisallowUnknownFields()
	if dec.Decode(&s) != nil || dec.More() {
		return SecretSpec{}, invalid("", `a secret is JSON such as {"value": "...", "hosts": ["api.example.com"]}, with no fields but value, hosts, headers and expose`)
	}
	return s, s.Validate()
}

// ValidateSecretName returns a [*FieldError] unless a secret can have that name. It never quotes it.
func ValidateSecretName(name string) error {
	if !secretPattern.MatchString(name) {
		return invalid("name", "a secret is named as its variable is: up to 128 letters, digits and _, with no digit first")
	}
	return checkReserved("name", name)
}

var headerPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// Validate returns a [*FieldError] for the first thing wrong with s. It never quotes the value.
func (s SecretSpec) Validate() error {
	bound := len(s.Hosts) > 0
	switch {
	case s.Value == "":
		return invalid("value", "is empty")
	case len(s.Value) > MaxSecretBytes || strings.Contains(s.Value, "\x00") || !utf8.ValidString(s.Value):
		return invalid("value", "must be text of at most 64 KiB")
	case bound && s.Expose:
		return invalid("expose", "gives the guest the value, which hosts keep from it; choose one")
	case !bound && len(s.Headers) > 0:
		return invalid("headers", "go with hosts")
	case bound && (len(s.Value) < minBoundBytes || len(s.Value) > maxBoundBytes):
		return invalid("value", "must have from %d bytes to 8 KiB, to be sent in a header and masked in answers", minBoundBytes)
	case bound && (strings.ContainsFunc(s.Value, unicode.IsControl) || s.Value != strings.TrimSpace(s.Value)):
		return invalid("value", "cannot be sent in a header: it holds a line break or another control character, or has a space at one end")
	case len(s.Hosts) > maxSecretHosts || len(s.Headers) > maxSecretHeaders:
		return invalid("hosts", "a secret may have %d hosts and %d headers", maxSecretHosts, maxSecretHeaders)
	}
	for i, header := range s.Headers {
		if !headerPattern.MatchString(header) {
			return invalid(element("headers", i), "is not the name of a header, such as X-Api-Key")
		}
	}
	_, err := ParseSecretHosts(s.Hosts)
	return err
}

// ParseSecretHosts returns rules that each have a port, and a domain or a single address.
func ParseSecretHosts(hosts []string) (rules []NetRule, _ error) {
	for i, host := range hosts {
		rule, err := ParseNetRule(host)
		if err == nil && (rule.Except || rule.Domain == "" && !rule.Prefix.IsSingleIP()) {
			err = errors.New("must be a domain, *.DOMAIN or one address, with an optional :PORT")
		}
		if err != nil {
			return nil, invalid(element("hosts", i), "%v", err)
		}
		rule.Port = cmp.Or(rule.Port, 443)
		rules = append(rules, rule)
	}
	return rules, nil
}
