package web

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Secret is one that is bound to hosts.
type Secret struct {
	Name, Placeholder string
	// Value is empty once the secret has been removed.
	Value string
	// Hosts each have a port. Headers are spelled as package http does.
	Hosts   []schemas.NetRule
	Headers []string
	// FormerHosts are still watched for the placeholder, and FormerValues still masked.
	FormerHosts  []schemas.NetRule
	FormerValues []string
}

// Secrets are those of one VM.
type Secrets []Secret

func (s Secrets) anyHost(matches func(schemas.NetRule) bool) bool {
	return slices.ContainsFunc(s, func(s Secret) bool {
		return slices.ContainsFunc(s.Hosts, matches) || slices.ContainsFunc(s.FormerHosts, matches)
	})
}

// WatchName reports whether a secret is bound to some port of a host, or has been.
func (s Secrets) WatchName(name string) bool {
	return s.anyHost(func(r schemas.NetRule) bool { return r.Names(name) })
}

// WatchPort reports whether a secret is bound to a port of some host, or has been.
func (s Secrets) WatchPort(port uint16) bool {
	return s.anyHost(func(r schemas.NetRule) bool { return r.Port == port })
}

// Watch reports whether a secret is bound to a port of a host, or has been.
func (s Secrets) Watch(name string, port uint16) bool { return s.anyHost(covers(name, port)) }

func covers(name string, port uint16) func(schemas.NetRule) bool {
	return func(r schemas.NetRule) bool { return r.Port == port && r.Names(name) }
}

// destination is where a request goes.
type destination struct {
	name   string
	port   uint16
	secure bool
}

func (d destination) String() string { return fmt.Sprintf("%s:%d", d.name, d.port) }

// swap puts the value in the place of the placeholder, once in each named header, and reports
// whether it did. It fails if the placeholder is in one of them, and the value may not go there.
func (s Secret) swap(header http.Header, to destination) (swapped bool, _ error) {
	for _, name := range s.Headers {
		text, encode := unwrap(header.Get(name))
		switch {
		case !strings.Contains(text, s.Placeholder):
			continue
		case s.Value == "":
			return false, fmt.Errorf("secret %s has been removed, or is no longer bound to hosts", s.Name)
		case !to.secure:
			return false, fmt.Errorf("secret %s is sent only over HTTPS", s.Name)
		case !slices.ContainsFunc(s.Hosts, covers(to.name, to.port)):
			return false, fmt.Errorf("secret %s is not bound to %s; set it again with that among its hosts", s.Name, to)
		}
		header[name][0], swapped = encode(strings.Replace(text, s.Placeholder, s.Value, 1)), true
	}
	return swapped, nil
}

// unwrap returns a header's text, which for Basic authorization is the user and the password, and the way back.
func unwrap(value string) (text string, encode func(string) string) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.EqualFold(scheme, "Basic") {
		return string(decoded), func(text string) string { return scheme + " " + base64.StdEncoding.EncodeToString([]byte(text)) }
	}
	return value, func(text string) string { return text }
}

// leftIn says where a request still has the placeholder, apart from its body.
func (s Secret) leftIn(r *http.Request) (where string, found bool) {
	for name, values := range r.Header {
		for _, value := range values {
			if text, _ := unwrap(value); strings.Contains(text, s.Placeholder) {
				return fmt.Sprintf("the header %.64s", name), true
			}
		}
	}
	return "the URL", strings.Contains(r.URL.RequestURI(), s.Placeholder)
}
