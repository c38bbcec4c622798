package sandboxes

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// debianWith skips a test that `make test` has no time for, or else returns its image.
func debianWith(t *testing.T, packages ...string) string {
	if !large {
		t.Skipf("%s take minutes to install and to emulate: run `make test-guest`", strings.Join(packages, ", "))
	}
	return "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Debian(t, packages...)))
}

func TestGuestRunsContainers(t *testing.T) {
	image := debianWith(t, "busybox-static", "docker.io", "kmod", "podman")
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "from outside") }))
	defer outside.Close()
	address := outside.Listener.Addr().String()
	fromGuest := strings.Replace(address, "127.0.0.1", network.HostName, 1)

	for engine, c := range map[string]struct{ service, ready, driver, want string }{
		"docker": {"exec dockerd", "API listen on", "{{.Driver}}", "overlay2\n"},
		"podman": {"echo no daemon", "no daemon", "{{.Store.GraphDriverName}}", "overlay\n"},
	} {
		t.Run(engine, func(t *testing.T) {
			dir := t.TempDir()
			dev := rig.Dev(t, dir, "--allow-net", address)
			dev.CLI(t, "sandbox", "create", "--id", "a", "--network", fromGuest, image, "sh", "-c", c.service).OK(t)
			b := open(t, dev, "a")
			run := func(args string) string {
				t.Helper()
				t.Log(engine, args)
				return b.sh(engine + " " + args)
			}
			awaitLog(t, b, c.ready)
			equal(t, run("info --format "+c.driver), c.want)

			b.sh(`mkdir -p /tmp/root/bin; cd /tmp/root; cp /bin/busybox bin; ln -s busybox bin/sh; touch deleted; tar -c . | ` + engine + ` import - small`)
			run(`run -d --name web --memory 32m --publish 8080:80 small sh -c 'rm -f /deleted; mkdir -p /www; echo $RANDOM$RANDOM >/www/index.html; httpd -f -h /www'`)
			port := &rig.Daemon{URL: "http://" + forward(t, dev, "a", "8080")}
			published := func() answer { return call(t, port, "", "GET /", "") }
			rig.Eventually(t, "the port is published", func() bool { return published().status == http.StatusOK })
			page := published().body
			talk := func() {
				t.Helper()
				equal(t, run("exec web busybox cat /sys/fs/cgroup/memory.max"), "33554432\n")
				equal(t, run(fmt.Sprintf(`run --rm small sh -c "wget -qO- $(%s inspect --format {{.NetworkSettings.IPAddress}} web); wget -qO- %s"`, engine, fromGuest)), page+"from outside")
			}
			talk()

			dev.CLI(t, "sandbox", "sleep", "a").OK(t)
			published().want(t, http.StatusOK, page)
			equal(t, b.await(schemas.SandboxRunning).BeganWith, schemas.FromSnapshot)
			talk()

			// With its files alone, it still has its images and its containers' changes.
			b.sh("rekindle checkpoint")
			b.start(shell("busybox reboot -f"))
			b.await(schemas.SandboxLost)
			dev.CLI(t, "sandbox", "wake", "a").OK(t)
			awaitLog(t, b, c.ready)
			run("commit web changed")
			equal(t, run("run --rm changed sh -c 'test ! -e /deleted && cat /www/index.html'"), page)
		})
	}
}
