package isolation

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

const pythonScript = `set -e
if [ ! -e /run/rekindle/state ]; then
	pip install --break-system-packages --disable-pip-version-check \
		--no-cache-dir --index-url "http://$SITE/simple" --trusted-host "$SITE" greeting
	rekindle checkpoint installed
	python3 -c 'ballast = b"x" * (128 << 20)'
fi
python3 -c 'import greeting; print(greeting.TEXT)'`

const wheelName = "greeting-1.0-py3-none-any.whl"

var debianPackages = slices.Concat(imagetest.Standard, []string{"python3-pip"})

// postgresScript starts the cluster that the package made. Its TLS key is readable
// only through a supplementary group.
const postgresScript = `set -e
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
pg_ctl start --timeout 600 -D /etc/postgresql/*/main
psql -Atc "create table t as select generate_series(1, 100) n; select current_user, sum(n) from t"
pg_ctl stop --timeout 600 -D /etc/postgresql/*/main`

// testDebian has Python and PostgreSQL in one image, which is quicker to build than two.
// PostgreSQL is asked for by tag once the registry is down.
func (s *service) testDebian(t *testing.T) {
	if !large {
		t.Skip("pip and PostgreSQL take minutes to emulate: run `make test-isolation`")
	}
	layer := imagetest.Debian(t, debianPackages...)
	sockets := imagetest.Dir("run/postgresql") // on a Debian host, systemd makes it at boot
	sockets.Mode = 0o1777
	registry := s.startSlowRegistry(t, imagetest.Build(t, v1.Config{}, layer, imagetest.Tar(t, sockets)))
	downloads := s.serveIndex(t)

	python := s.start(t, schemas.Task{ID: "python", Image: registry.image, Memory: 128 * schemas.MiB, MaxMemory: 128 * schemas.MiB}, pythonScript)
	all := []task{python}
	for len(all) < 20 {
		all = append(all, s.start(t, schemas.Task{ID: fmt.Sprint("puller-", len(all)), Image: registry.image}, "true"))
	}
	underWay := regexp.MustCompile(`^pulling \S+: [1-9]\d%$`)
	for _, k := range all {
		k.await("shows the pull's progress", func(s schemas.Status) bool { return underWay.MatchString(s.Message) })
	}
	for _, k := range all[1:] { // they have joined the pull; booting them would show no more
		k.cancel().expect(schemas.OutcomeCancelled)
	}
	close(registry.hurry)

	python.await("has its image", func(s schemas.Status) bool { return s.ImageDigest != "" })
	registry.stop()
	postgres := s.start(t, schemas.Task{ID: "postgres", Image: registry.image, Memory: 256 * schemas.MiB, User: "postgres"}, postgresScript)
	postgres.expect(schemas.OutcomeSucceeded)
	rig.Contains(t, postgres.output(), "postgres|5050")
	python.expect(schemas.OutcomeOOM, schemas.OutcomeSucceeded)
	rig.Contains(t, python.output(), "hello from the index")
	if pulls, installs := registry.pulls.Load(), downloads.Load(); pulls != 1 || installs != 1 {
		t.Errorf("the layer was fetched %d times and the package %d times, want once each", pulls, installs)
	}
}

// serveIndex serves a Python package index with one wheel, and counts its downloads.
func (s *service) serveIndex(t *testing.T) *atomic.Int32 {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"greeting.py":                     `TEXT = "hello from the index"`,
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		check(t, err)
		_, err = io.WriteString(file, text)
		check(t, err)
	}
	check(t, archive.Close())

	s.servePage("/simple/greeting/", fmt.Sprintf(`<a href="/%s">%[1]s</a>`, wheelName))
	var downloads atomic.Int32
	s.pages.HandleFunc("/"+wheelName, func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(wheel.Bytes()) // the guest reports a short download
	})
	return &downloads
}

// chromiumScript keeps Chromium's own sandbox on, which needs user namespaces and a user other than root.
const chromiumScript = `HOME=/tmp exec chromium --headless --disable-gpu --no-first-run --no-pings \
	--disable-background-networking --disable-component-update --disable-domain-reliability \
	--disable-sync --disable-default-apps --disable-extensions --disable-breakpad \
	--host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE host.rekindle.internal" \
	--dump-dom "http://$SITE/page"`

func (s *service) testChromium(t *testing.T) {
	if !large {
		t.Skip("Chromium takes minutes to install and to emulate: run `make test-isolation`")
	}
	image := s.registry.Push(t, "chromium:1", imagetest.Build(t, v1.Config{User: "nobody"}, imagetest.Debian(t, "chromium")))
	s.servePage("/page", `<p id="p"></p><script>p.textContent = "six sevens are " + 6 * 7</script>`)
	browser := s.start(t, schemas.Task{ID: "chromium", Image: image, Memory: schemas.GiB, Timeout: 900 * moment}, chromiumScript)
	_, err := browser.client.Wait(t.Context(), browser.id) // it may outlast the usual timeout
	check(t, err)
	browser.expect(schemas.OutcomeSucceeded)
	rig.Contains(t, browser.output(), "six sevens are 42")
}

// nodeScript uses what Node.js asks of a kernel: threads, a child, a file watch and the network.
const nodeScript = `exec node -e '
const fs = require("fs"), { Worker } = require("worker_threads"), { execSync } = require("child_process")
const watcher = fs.watch(".", () => { watcher.close(); console.log("saw a change") })
new Worker("require(\"fs\").writeFileSync(\"n\", String(6 * 7))", { eval: true }).on("exit", async () => {
	const page = await fetch("http://" + process.env.SITE + "/node")
	console.log(await page.text(), String(execSync("cat n")))
})'`

func (s *service) testNode(t *testing.T) {
	if !large {
		t.Skip("Node.js takes minutes to install: run `make test-isolation`")
	}
	image := s.registry.Push(t, "node:1", imagetest.Build(t, v1.Config{}, imagetest.Debian(t, "nodejs")))
	s.servePage("/node", "six sevens are")
	node := s.start(t, schemas.Task{ID: "node", Image: image}, nodeScript)
	node.expect(schemas.OutcomeSucceeded)
	rig.Contains(t, node.output(), "saw a change", "six sevens are 42")
}
