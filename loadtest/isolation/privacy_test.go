package isolation

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// snoopScript looks everywhere that root can. It finds what it has planted itself,
// which shows that it would find the rest.
const snoopScript = `
echo planted-own > file; sync
for disk in vda vdb; do mknod /dev/$disk b $(tr : ' ' < /sys/block/$disk/dev); done
cat /proc/[0-9]*/environ /proc/cmdline /workspace/* /tmp/* 2>/dev/null | strings
dmesg | grep canary
dd if=/dev/vdb bs=1M count=16 2>/dev/null | strings | grep -oE '(canary|planted)-[a-z0-9]+' | sed 's/^/on the disk: /'
dd if=/dev/zero of=/dev/vdb bs=1M seek=64 count=1 conv=fsync,notrunc 2>/dev/null || echo "the disk ends at its size"
blockdev --setrw /dev/vda
dd if=/dev/zero of=/dev/vda count=1 conv=fsync 2>/dev/null || echo "the image is read-only"

knock() { if nc "$1" "$2" -e true 2>/dev/null; then echo "open $1:$2"; else echo "shut $1:$2"; fi; }
knock "$(hostname -i)" 8080
for port in $PORTS; do knock host.rekindle.internal $port; knock "$GATEWAY" $port; done
wget -qO- "$SITE/hello"`

// testSnooping has the neighbour's runner and image, and asks for all of the host's loopback.
func (w *ward) testSnooping(t *testing.T) {
	w.servePage("/hello", "the granted port answers")
	ports := []string{port(w.NATSURL), port(w.redis), port(w.URL), port(w.runnerAddress)}
	snoop := w.start(t, schemas.Task{
		ID: "snoop", Disk: 16 * schemas.MiB, Network: schemas.Network{Allow: []string{network.HostName}},
		Env: map[string]string{"PORTS": strings.Join(ports, " "), "GATEWAY": network.Gateway.String()},
	}, snoopScript)
	snoop.expect(schemas.OutcomeSucceeded)
	w.neighbour.step(t)

	seen, warnings := snoop.output(), snoop.warnings()
	if strings.Contains(seen, canary) || strings.Contains(seen, "open ") {
		t.Errorf("it saw:\n%s", seen)
	}
	rig.Contains(t, seen, "REKINDLE_TASK_ID=snoop", "on the disk: planted-own", "the disk ends at its size", "the image is read-only",
		fmt.Sprintf("shut %s:8080", network.GuestPrefix.Addr()), "the granted port answers")
	for _, port := range ports {
		rig.Contains(t, seen, "shut "+network.HostName+":"+port)
		rig.Contains(t, warnings, "the runner needs --allow-net 127.0.0.1/32:"+port)
	}
}

// testHostPaths goes over HTTP, since clients upload the images that a runner may not read.
func (s *service) testHostPaths(t *testing.T) {
	inside, outside := strings.TrimPrefix(s.image, "oci:"), imagetest.Layout(t, rig.Busybox(t))
	climb, err := filepath.Rel(inside, outside)
	check(t, err)
	check(t, os.Symlink(outside, filepath.Join(inside, "link")))

	for i, image := range []string{
		"oci:" + outside, "oci:" + inside + "/" + climb, "oci:" + inside + "/link", "oci:" + outside + "/absent",
		"docker-archive:" + s.path("tokens"),
	} {
		id := fmt.Sprint("path-", i)
		code, answer := s.call(t, "POST /v1/tasks", fmt.Sprintf(`{"id": %q, "image": %q, "network": "none"}`, id, image))
		if code != http.StatusCreated {
			t.Fatalf("%s: %s", image, answer)
		}
		rig.Contains(t, task{t, s.Client(t), id}.expect(schemas.OutcomeSetup).Message, "the path is outside", "--local-images")
	}
}
