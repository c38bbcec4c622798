package schemas_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAChildStaysWithinItsParent(t *testing.T) {
	const listed = `network: {allow: ["*.example.com:443", 10.1.0.0/16]}`
	for _, c := range []struct{ parent, child, want string }{
		{"", "command: x", "app alice 128 MiB 256 MiB {false []} false"},
		{listed, "memory: 64MiB", "app alice 64 MiB 256 MiB {false [*.example.com:443 10.1.0.0/16]} false"},
		{"", "max_memory: 32MiB, image: other, network: none", "other alice 32 MiB 32 MiB {true []} false"},
		{"", "network: {allow: [example.com, 1.1.1.1]}", "1.1.1.1]} true"},
		{listed, `network: {allow: ["*.a.example.com:443", "10.1.2.3:80"]}, secrets: KEY, image: "named:mine"`, "10.1.2.3:80]} false"},
		{`network: {allow: [public, "!1.1.1.1"]}`, "command: x", "!1.1.1.1]} false"},

		{"", "owner: bob", "owner: must be its parent's"},
		{"", "queue: gpu", "queue: must be its parent's"},
		{"", "id: mine", "named after its key"},
		{"", "memory: 512MiB", "memory: is more than"},
		{"", "max_memory: 512MiB", "max_memory: is more than"},
		{"", "image: oci:/srv/other", "cannot name a path"},
		{"", "vcpus: 2", "vcpus: is more than"},
		{"", "disk: 9GiB", "disk: is more than"},
		{"", "secrets: OTHER", "secrets[0]: its parent has no such secret"},
		{"", "files: {f: {from: /etc/passwd}}", "only the CLI and clients can read"},
		{"", "network: {allow: [host.rekindle.internal]}", "allows more"},
		{"", "network: {allow: [10.0.0.0/8]}", "allows more"},
		{"network: none", "network: public", "allows more"},
		{"network: none", "image: evil.example/leaked", "image: must be its parent's"},
		{listed, "webhook: https://evil.example/leaked", "webhook: must be its parent's"},
		{listed, "network: {allow: [a.example.com]}", "allows more"},
		{listed, `network: {allow: ["example.com:443"]}`, "allows more"},
		{listed, "network: {allow: [10.0.0.0/8]}", "allows more"},
		{`network: {allow: [public, "!1.1.1.1"]}`, "network: public", "allows more"},
		{`network: {allow: [public, "!1.1.1.1"]}`, "network: {allow: [one.one.one.one]}", "allows more"},
	} {
		parents, err := schemas.ParseTasks([]byte("image: app\nowner: alice\nmemory: 128MiB\nmax_memory: 256MiB\nsecrets: KEY\n" + c.parent))
		if err != nil {
			t.Fatal(err)
		}
		child, publicOnly, err := schemas.ParseChild([]byte("{"+c.child+"}"), parents[0].WithDefaults())
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintln(child.Image, child.Owner, child.Memory, child.MaxMemory, child.Network, publicOnly)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s, under %s: got %s, want %s", c.child, c.parent, got, c.want)
		}
	}
}
