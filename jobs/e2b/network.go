package e2b

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const everywhere = "0.0.0.0/0"

type networkConfig struct {
	AllowOut           []string `json:"allowOut,omitempty"`
	DenyOut            []string `json:"denyOut,omitempty"`
	AllowPublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string   `json:"maskRequestHost,omitempty"`
	// AllowInternet is here in an update, and beside this in a new sandbox.
	AllowInternet *bool `json:"allow_internet_access,omitempty"`

	Rules       json.RawMessage `json:"rules,omitempty"`
	EgressProxy json.RawMessage `json:"egressProxy,omitempty"`
	DNSServers  json.RawMessage `json:"dnsServers,omitempty"`
	HTTPSPorts  json.RawMessage `json:"httpsPorts,omitempty"`
}

// rules translates E2B's: all is allowed that is not denied, and allowing wins. Private addresses stay closed, unless they are named.
func (n networkConfig) rules() (schemas.Network, error) {
	err := cmp.Or(
		refuseIfSet(n.Rules, "network rules that rewrite requests; have the program in the sandbox set its headers"),
		refuseIfSet(n.EgressProxy, "an egress proxy for one sandbox; set HTTPS_PROXY in envs, and allow only the proxy"),
		refuseIfSet(n.DNSServers, "DNS servers for one sandbox; it uses its runner's"),
		refuseIfSet(n.HTTPSPorts, "ports that speak HTTPS; serve plain HTTP, and the server adds TLS"),
	)
	var allow []string
	if !slices.Contains(n.DenyOut, everywhere) && (n.AllowInternet == nil || *n.AllowInternet) {
		allow = append(allow, "public")
		for _, denied := range withoutIPv6(n.DenyOut) {
			allow = append(allow, "!"+denied)
		}
	}
	for _, allowed := range withoutIPv6(n.AllowOut) {
		if allowed == everywhere || allowed == "*" {
			return schemas.Network{}, err
		}
		allow = append(allow, allowed)
	}
	if slices.Equal(allow, []string{"public"}) {
		return schemas.Network{}, err
	}
	return schemas.Network{Allow: allow, None: allow == nil}, err
}

// withoutIPv6 leaves out what a guest cannot reach in any case.
func withoutIPv6(entries []string) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return strings.Count(entry, ":") > 1 })
}

func describeNetwork(box *ledger.Sandbox) networkConfig {
	n := networkConfig{AllowPublicTraffic: &box.AllPortsPublic, MaskRequestHost: box.HostHeader}
	for _, rule := range box.Network.Allow {
		if denied, is := strings.CutPrefix(rule, "!"); is {
			n.DenyOut = append(n.DenyOut, denied)
		} else if rule != "public" {
			n.AllowOut = append(n.AllowOut, rule)
		}
	}
	if box.Network.None || box.Network.Allow != nil && !slices.Contains(box.Network.Allow, "public") {
		n.DenyOut = []string{everywhere}
	}
	return n
}

func (c call) setNetwork(box *ledger.Entry) error {
	in, err := read[networkConfig](c)
	network, rulesErr := in.rules()
	if err = cmp.Or(err, rulesErr); err == nil {
		_, err = c.service.ChangeSandbox(c.ctx, box.VM.ID, schemas.SandboxChange{Network: &network})
	}
	return c.noContent(err)
}
