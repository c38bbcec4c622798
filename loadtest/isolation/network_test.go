package isolation

import (
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// grantedRange is the private range that the operator lets tasks ask for.
const grantedRange = "10.1.0.0/16"

// policyCase is a task that calls some addresses, each written as "tcp/HOST:PORT".
type policyCase struct {
	id      string
	network schemas.Network
	reached []string
	// refused maps each call that must fail to the warning that explains it.
	refused map[string]string
	// seen is all that may arrive outside.
	seen []string
}

var policyCases = []policyCase{{
	id: "none", network: schemas.Network{None: true},
	refused: map[string]string{
		"tcp/api.example:80":  `a lookup of api.example: the task's network is "none"`,
		"tcp/93.184.216.1:80": `TCP to 93.184.216.1:80: the task's network is "none"`,
		"udp/93.184.216.1:80": `UDP to 93.184.216.1:80: the task's network is "none"`,
		"tcp/10.1.0.5:80":     `TCP to 10.1.0.5:80: the task's network is "none"`,
	},
}, {
	id: "public", network: schemas.Network{Allow: []string{"public"}},
	reached: []string{"tcp/api.example:80", "udp/other.example:81", "tcp/93.184.216.2:81"},
	refused: map[string]string{
		"tcp/10.1.0.5:80":                           `TCP to 10.1.0.5:80: the address is private; add "10.1.0.5:80" to network.allow.`,
		"udp/10.2.0.5:80":                           "UDP to 10.2.0.5:80: the address is private",
		"tcp/db.example:80":                         "a lookup of db.example: it resolves to 10.1.0.5, and the address is private",
		"tcp/rebound.example:80":                    "a lookup of rebound.example: it resolves to 127.0.0.1, and the address is the host's loopback",
		"tcp/" + network.HostAlias.String() + ":80": "TCP to " + network.HostName + ":80: the address is the host's loopback",
	},
	seen: []string{
		"tcp 93.184.216.1:80", "udp 93.184.216.3:81", "tcp 93.184.216.2:81",
		"lookup api.example", "lookup other.example", "lookup db.example", "lookup rebound.example",
	},
}, {
	id: "listed", network: schemas.Network{Allow: []string{
		"api.example:80", "*.wiki.example", "93.184.216.3:81", "10.0.0.0/8:80", "vault.example", "rebound.example",
	}},
	reached: []string{
		"tcp/api.example:80", "udp/api.example:80", "tcp/en.wiki.example:81", "udp/93.184.216.3:81", "tcp/10.1.0.5:80", "udp/10.1.0.5:80",
	},
	refused: map[string]string{
		"tcp/api.example:81":     "TCP to 93.184.216.1:81: the task's allow list does not cover it",
		"udp/api.example:81":     "UDP to 93.184.216.1:81: the task's allow list does not cover it",
		"tcp/wiki.example:80":    `a lookup of wiki.example: the task's allow list does not cover it; add "wiki.example"`,
		"tcp/other.example:81":   "a lookup of other.example: the task's allow list does not cover it",
		"tcp/93.184.216.3:80":    "TCP to 93.184.216.3:80: the task's allow list does not cover it",
		"udp/93.184.216.3:53":    "UDP to 93.184.216.3:53: the task's allow list does not cover it",
		"tcp/10.1.0.5:81":        `TCP to 10.1.0.5:81: the address is private; add "10.1.0.5:81"`,
		"tcp/10.2.0.5:80":        "TCP to 10.2.0.5:80: the address is private; the runner needs --allow-net 10.2.0.5/32:80",
		"tcp/vault.example:80":   "a lookup of vault.example: it resolves to 10.2.0.5, and the address is private",
		"tcp/rebound.example:80": "a lookup of rebound.example: it resolves to 127.0.0.1",
	},
	seen: []string{
		"tcp 93.184.216.1:80", "udp 93.184.216.1:80", "tcp 93.184.216.2:81", "udp 93.184.216.3:81", "tcp 10.1.0.5:80", "udp 10.1.0.5:80",
		"lookup api.example", "lookup en.wiki.example", "lookup vault.example", "lookup rebound.example",
	},
}}

func (w *ward) testNetworkPolicy(t *testing.T) {
	if !enclosed {
		t.Skip("its hosts need a network namespace: run as root, or allow user namespaces")
	}
	outside := startWorld(t)
	for _, c := range policyCases {
		script := "exec rogue call " + strings.Join(c.reached, " ")
		for call := range c.refused {
			script += " " + call
		}
		caller := w.start(t, schemas.Task{ID: c.id, Network: c.network}, script)
		caller.expect(schemas.OutcomeSucceeded)
		output, warnings := caller.output(), caller.warnings()
		for _, call := range c.reached {
			rig.Contains(t, output, call+" says hello")
		}
		for call, why := range c.refused {
			rig.Contains(t, output, call+" is refused")
			rig.Contains(t, warnings, "Refused "+why)
		}
		outside.expect(t, c.seen)
	}
	w.neighbour.step(t)
}
