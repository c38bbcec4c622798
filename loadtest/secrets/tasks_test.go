package secrets

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestTasks(t *testing.T) {
	t.Parallel()
	w, image := newWorld(t, anyPort), "oci:"+imagetest.Layout(t, smallImage(t))
	w.startDev(t, "--secrets-dir", filepath.Dir(writeFile(t, "FROM_FILE", "kept-in-a-file\n")))
	for _, test := range []struct {
		name string
		run  func(*testing.T, *world, string)
	}{
		{"NoBundleAndNotRoot", testNoBundleAndNotRoot},
		{"OwnAuthoritiesAreKept", testOwnAuthoritiesAreKept},
		{"FailuresSayWhy", testFailuresSayWhy},
		{"TrafficAcrossAttempts", testTrafficAcrossAttempts},
		{"RotationAndRemoval", testRotationAndRemoval},
		{"WrongKey", testWrongKey},
		{"KeyRotation", testKeyRotation}, // last, since it replaces the daemon
	} {
		t.Run(test.name, func(t *testing.T) {
			w.setSecret(t, "API_KEY", firstValue, "--host", w.host)
			test.run(t, w, image)
		})
	}
}

func testNoBundleAndNotRoot(t *testing.T, w *world, image string) {
	w.setSecret(t, "EXPOSED", "given-to-the-guest", "--expose")
	const script = `id -un; echo "${API_KEY%-*}"; echo "$FROM_FILE ${#FROM_FILE} $EXPOSED ${#EXPOSED}"; fetch $API/hello`
	got := w.run(t, image, script, "--user", "app", "--secret", "FROM_FILE,EXPOSED").OK(t)
	equal(t, got, "app\nrekindle-secret-API_KEY\n*** 14 *** 18\n"+greeting("first", "HTTP/2.0"))
}

// The task's variable is replaced, but what it named is still trusted.
func testOwnAuthoritiesAreKept(t *testing.T, w *world, image string) {
	got := w.run(t, image, `fetch $API/hello; cat $SSL_CERT_FILE`, "--file", w.api.AuthorityFile, "--env", "SSL_CERT_FILE=authority.pem").OK(t)
	rig.Contains(t, got, greeting("first", "HTTP/2.0"), w.api.Authority)
}

func testFailuresSayWhy(t *testing.T, w *world, image string) {
	untrusted := fmt.Sprintf("%s:%d", network.HostName, rig.ServeHTTPS(t, anyPort, w.mock).Port)
	unbound := fmt.Sprintf("%s:%d", network.HostName, rig.ServeHTTPS(t, anyPort, w.mock).Port)
	w.setSecret(t, "API_KEY", firstValue, "--host", w.host, "--host", untrusted)
	script := fmt.Sprintf(`fetch https://%s/hello; fetch https://%s/hello; ! SSL_CERT_FILE=/dev/null fetch $API/hello`, untrusted, unbound)
	badServer := "a request to " + untrusted + ": the server's certificate"
	badPort := "a request to " + unbound + ": secret API_KEY is not bound to"
	rig.Contains(t, w.run(t, image, script, "--id", "failing").OK(t), badServer, badPort)
	rig.Contains(t, w.warnings(t, "failing"), badServer, badPort, "Refused TLS to "+w.host, "$SSL_CERT_FILE")
}

func testTrafficAcrossAttempts(t *testing.T, w *world, image string) {
	w.run(t, image, `fetch $API/hello; [ $REKINDLE_ATTEMPT = 2 ]`, "--id", "twice", "--retry-on-exit", "true").OK(t)
	row := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(w.host) + ` +2 +\S+ KiB +\S+ KiB +API_KEY$`)
	if got := w.CLI(t, "traffic", "twice").OK(t); !row.MatchString(got) {
		t.Errorf("want %s in:\n%s", row, got)
	}
}

// startPolling starts a task that asks for a greeting until its secret is gone.
func (w *world) startPolling(t *testing.T, id, image string) {
	w.run(t, image, `until fetch $API/hello | tee -a /dev/stderr | grep -q removed; do sleep 0.5; done`, "--id", id, "--detach").OK(t)
	w.await(t, greeting("first", "HTTP/2.0"), "logs", id)
}

// await repeats a command until it prints the text.
func (w *world) await(t *testing.T, text string, args ...string) {
	rig.Eventually(t, fmt.Sprintf("%s prints %q", args, text), func() bool {
		printed := w.CLI(t, args...)
		return strings.Contains(printed.Stdout+printed.Stderr, text)
	})
}

func testRotationAndRemoval(t *testing.T, w *world, image string) {
	w.startPolling(t, "polling", image)
	w.setSecret(t, "API_KEY", secondValue)
	w.await(t, greeting("second", "HTTP/2.0"), "logs", "polling")
	w.CLI(t, "secret", "rm", "API_KEY").OK(t)
	rig.Contains(t, w.warnings(t, "polling"), "secret API_KEY has been removed")
}

func testWrongKey(t *testing.T, w *world, image string) {
	const why = "secret API_KEY is encrypted under key"
	w.startPolling(t, "running", image)
	server := w.join(t, "server", "--listen", anyPort, "--key-file", newKeyFile(t))
	_, err := server.Client(t).SetSecret(rig.Context(t), "", "API_KEY", schemas.SecretSpec{Value: secondValue})
	check(t, err)
	rig.Contains(t, w.warnings(t, "running"), why, "the same --key-file")

	// It is tried again, since another runner may have the key.
	w.run(t, image, "true", "--id", "starting", "--detach").OK(t)
	w.await(t, why, "status", "starting")
	w.CLI(t, "cancel", "starting").OK(t)
}

func testKeyRotation(t *testing.T, w *world, image string) {
	oldKey, newKey := filepath.Join(w.dir, "key"), newKeyFile(t)
	restart := func(flags ...string) {
		w.Stop(t)
		w.startDev(t, flags...)
		equal(t, w.run(t, image, "fetch $API/hello").OK(t), greeting("first", "HTTP/2.0"))
	}
	restart("--key-file", newKey, "--old-key-file", oldKey)
	if got := w.CLI(t, "secret", "rekey").OK(t); strings.HasSuffix(got, ": 0\n") {
		t.Errorf("no secret was moved: %s", got)
	}
	restart("--key-file", newKey)
}
