package dashboard

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/schemas"
)

// deployment is the built program as an operator runs it: servers and runners that are processes, real VMs and a registry.
type deployment struct {
	*client.Client // alice's
	dir, image     string
	stores         *jobstest.Stores
	registry       *imagetest.Registry
	server         *rig.Daemon
	runners        map[string]*rig.Daemon
}

func TestDeployment(t *testing.T) {
	skipUnlessLarge(t)
	d := &deployment{dir: t.TempDir(), stores: jobstest.Start(t), registry: imagetest.StartRegistry(t), runners: map[string]*rig.Daemon{}}
	d.image = d.registry.Push(t, "team/agent:1", rig.Busybox(t))
	d.write("tokens", []byte("owner alice "+apitest.AliceToken+"\n"))
	d.write("key", jobstest.Key)
	d.server = d.start(t, "server")
	d.server.Token = apitest.AliceToken
	d.Client = d.server.Client(t)
	for _, name := range []string{"host-a", "host-b", "host-c"} {
		d.runners[name] = d.start(t, "runner", append(rig.RunnerFlags(t, t.TempDir()), "--name", name, "--shared-registry", d.registry.Host)...)
	}

	b := startBrowser(t, d.server.URL)
	b.timeout = rig.Timeout
	signIn(b, apitest.AliceToken)
	b.run("registry", d.testRegistry)
	b.run("frozen server", d.testFrozenServer)
	b.run("missing secret", d.testMissingSecret)
	b.run("workflow", d.testWorkflow)
	b.run("processes", d.testProcesses)
	b.run("drain", d.testDrain)
	b.run("HTTPS", d.testHTTPS)
	b.run("path prefix", d.testPathPrefix)
}

func (d *deployment) write(name string, content []byte) (path string) {
	path = filepath.Join(d.dir, name)
	check(os.WriteFile(path, content, 0o600))
	return path
}

func (d *deployment) start(t *testing.T, role string, flags ...string) *rig.Daemon {
	return rig.Start(t, exec.Command(rig.Program(t), append([]string{
		role, "--listen", "127.0.0.1:0", "--nats-url", d.stores.NATS.URL, "--redis-url", d.stores.Redis.URL, "--storage", "2GiB",
		"--token-file", filepath.Join(d.dir, "tokens"), "--key-file", filepath.Join(d.dir, "key"),
	}, flags...)...))
}

// run submits a shell script, and opens its page.
func (d *deployment) run(b browser, task schemas.Task, script string) {
	if task.Image == "" {
		task.Image = d.image
	}
	task.Command, task.Memory = []string{"sh", "-c", script}, 64*schemas.MiB
	must(d.Submit(b.Context(), task))
	b.open("#/tasks/" + task.ID)
}

func (d *deployment) testRegistry(b browser) {
	d.run(b, schemas.Task{ID: "misspelt", Image: d.registry.Host + "/team/agnet:1"}, "echo pulled")
	b.see("[role=status], .advice", `^failed\|.*team/agnet.*Retry it with the right image`)
	b.photograph("misspelt")
	b.choose(".advice", "Retry")
	b.press(d.image + enter)
	b.see("[role=status], .log", `^succeeded\|.*pulled$`)
	b.see("[aria-label=Spec]", regexp.QuoteMeta(d.image+"\nDigest\n"+imagetest.Digest(b, rig.Busybox(b))[:19]))

	b.press("i")
	b.choose("main", "Name an image")
	b.press("agent\t" + d.image + enter)
	b.see("tbody tr", "named:agent.*alice.*team/agent:1")
	d.run(b, schemas.Task{ID: "named", Image: "named:agent"}, "true")
	b.see("[role=status]", "succeeded")
}

func (d *deployment) testFrozenServer(b browser) {
	d.run(b, schemas.Task{ID: "frozen"}, "echo begun; exec sleep 1h")
	b.see("[role=status], .log", `^running\|.*begun`)
	check(syscall.Kill(d.server.PID(), syscall.SIGSTOP))
	thaw := func() { check(syscall.Kill(d.server.PID(), syscall.SIGCONT)) }
	defer thaw()
	frozen := time.Now()
	b.see(outage, "^Not live: the server does not answer")
	b.Logf("the banner came after %s", time.Since(frozen))
	b.choose("main", "Cancel")
	b.choose("dialog", "Cancel the task")
	b.see("dialog [role=alert]", "no answer yet")
	b.photograph("frozen")
	b.choose("dialog", "Back")
	b.see("#activity", "^Cancel frozen…$")
	thaw()
	b.see(".banners, [role=status]", `^\|cancelled$`)
}

func (d *deployment) testMissingSecret(b browser) {
	d.run(b, schemas.Task{ID: "keyless", Secrets: []string{"API_KEY"}}, "echo ${#API_KEY}")
	b.see(".advice", "API_KEY.*Set that secret")
	b.photograph("missing-secret")
	b.choose(".advice", "See the secrets")
	b.choose("main", "Set a secret")
	b.press("\ttwelve bytes\t\t\t " + enter)
	b.see("tbody tr", "^API_KEY.*exposed")
	b.back()
	b.choose("main", "Retry")
	b.press(enter)
	b.see("[role=status], .log", `^succeeded\|.*\n12$`)
}

func (d *deployment) testWorkflow(b browser) {
	d.run(b, schemas.Task{ID: "planner"}, `rekindle wait $(echo '{"command": "echo helped", "memory": "64MiB"}' | rekindle spawn helper -) >/dev/null
		echo "approved: $(rekindle receive approve)"`)
	b.see("[role=status], .advice, [aria-label=Children] .badge", `^waiting\|.*signal approve.*\|succeeded$`)
	b.photograph("planner")
	b.press("j" + enter)
	b.see(".log", "helped")
	b.choose(".heading", "planner")
	b.choose(".advice", "Send the signal")
	b.press("42\t\t" + enter)
	b.see("[role=status], .log", `^succeeded\|.*approved: 42$`)
}

func (d *deployment) testProcesses(b browser) {
	const rows = processes + " tbody tr"
	must(d.CreateSandbox(rig.Context(b), schemas.SandboxSpec{ID: "box", Image: d.image, Memory: 64 * schemas.MiB, Command: []string{"sleep", "1h"}}))
	shell := func(script string) {
		must(d.Sandbox("box").Exec(rig.Context(b), schemas.Exec{Command: []string{"sh", "-c", script}}))
	}
	b.open("#/sandboxes/box")
	b.see(rows, `^service\srunning[^|]*$`)
	shell("sleep 2h >/dev/null 2>&1 & echo $! >daemon.pid; mkdir out; echo notes >out/a; ln -s out latest")
	b.see(rows, `\|pid-\d+.*running\ssleep 2h`)
	b.choose(".files", "Look inside")
	b.choose(".files", "latest")
	b.choose(".files", "a")
	b.see(".files pre", "^notes")
	b.photograph("processes")
	shell("echo more >>out/a")
	b.choose(".files", "Refresh")
	b.see(".files pre", "more")

	b.choose("main", "Fork")
	b.press("copy" + enter)
	b.see("h1, "+rows, `^copy\|service\srunning.*\|pid-\d+.*sleep 2h`)
	b.choose(processes+" [data-key=service]", "Stop")
	b.press(down + "\t\t" + enter)
	b.see(rows, `^service\sexit 137`)
	b.choose("main", "Delete")
	b.choose("dialog", "Delete the sandbox")
	b.see("a.row", "^box$")

	b.press("j" + enter)
	b.choose("main", "Sleep")
	b.choose("dialog", "Put it to sleep")
	b.see("[role=status], "+processes, `^sleeping\|.*Nothing runs`)
	b.choose(".advice", "Wake")
	b.see(rows, "sleep 2h")
	shell("kill $(cat daemon.pid)")
	b.see(rows, `^service\srunning[^|]*$`)
	check(d.Sandbox("box").Remove(b.Context()))
}

// testDrain has a task without snapshots, which holds up the drain until the test has seen it.
func (d *deployment) testDrain(b browser) {
	d.run(b, schemas.Task{ID: "mover", SnapshotEvery: schemas.Off, StopGracePeriod: new(schemas.Duration(rig.Timeout))}, `
		[ $REKINDLE_ATTEMPT = 1 ] || exec echo moved
		trap 'rekindle receive leave; exit 143' TERM
		echo begun; sleep 1h & wait`)
	b.see(".log", "begun")
	first := must(d.Status(b.Context(), "mover")).Attempts[0].Runner
	b.press("r")
	b.see("td[data-column=State]", `^ready\|ready\|ready$`)
	check(syscall.Kill(d.runners[first].PID(), syscall.SIGTERM))
	b.see("[data-key="+first+"]", `draining.*\s1 / `)
	b.see(".tiles", "3.1 draining")
	b.photograph("draining")
	must(d.Signal(b.Context(), "mover", "leave", nil))
	b.see("td[data-column=State]", `^ready\|ready$`)
	b.back()
	b.see("[aria-label=Attempts] tbody tr", `^1\sdrained.*`+first+`.*\|2\ssucceeded`)
	b.see(".log", "begun.*attempt 2\nmoved$")
	b.photograph("drained")
}

// tour uses each kind of request that the pages make, from a base URL that none of them may leave.
func (d *deployment) tour(b browser, base, id string) {
	const name = "50% a%2Fb?#é.txt"
	b.navigate(base)
	signIn(b, apitest.AliceToken)
	d.run(b, schemas.Task{ID: id}, fmt.Sprintf("echo text >'%s'; echo odd >$(printf '\\377'); rekindle checkpoint; rekindle receive go; exec sleep 1h", name))
	b.click(".files", "\ufffd")
	b.see(".files pre", "^odd")
	b.back()
	b.click(".files", name)
	b.see(".files pre", "^text")
	b.click("main", "Send a signal")
	b.press(`go` + "\t" + `"onwards"` + "\t\t" + enter)
	b.see(".log", "onwards")
	b.click("[aria-label=Output]", "Download")
	b.downloaded(id+".log", "\"onwards\"\n")
	b.click("main", "Cancel")
	b.click("dialog", "Cancel the task")
	b.see("[role=status]", "cancelled")
	for _, section := range []string{"Schedules", "Sandboxes", "Images", "Secrets", "Runners", "Tasks"} {
		b.click(".top", section)
		b.see("h1, main .card :is(tbody, code), main .notice, "+outage, `^\|`+section+`\|.`)
	}
	b.await("^$", "performance.getEntriesByType('resource').map(entry => entry.name).filter(url => !url.startsWith(%s))", base)
}

func (d *deployment) testHTTPS(b browser) {
	certificate := must(must(web.NewAuthority()).Issue("rekindle.localhost"))
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	server := d.start(b.T, "server", "--tls-cert", d.write("cert.pem", encode("CERTIFICATE", certificate.Certificate[0])),
		"--tls-key", d.write("key.pem", encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)))))
	d.tour(b, "https://rekindle.localhost:"+must(url.Parse(server.URL)).Port()+"/", "secure")
}

// testPathPrefix gives nginx the configuration that the manual has.
func (d *deployment) testPathPrefix(b browser) {
	server := d.start(b.T, "server")
	location := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(must(os.ReadFile("../../docs/dashboard.md")))[1]
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	check(listener.Close()) // it has found a free port
	config := d.write("nginx.conf", fmt.Appendf(nil, `daemon off; master_process off; pid ready; events {}
		http {
			access_log off; client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
			server { listen %s; %s }
		}`, listener.Addr(), strings.Replace(string(location), "http://127.0.0.1:8420", server.URL, 1)))
	dir := b.TempDir()
	nginx := exec.Command("nginx", "-p", dir, "-e", "stderr", "-c", config)
	nginx.Stderr = b.Output()
	startProcess(b.T, nginx)
	rig.Eventually(b, "nginx listens", func() bool {
		_, err := os.Stat(filepath.Join(dir, "ready"))
		return err == nil
	})

	base := "http://" + listener.Addr().String() + "/rekindle"
	b.navigate(base)
	b.see("h1", "Sign in")
	d.tour(b, base+"/", "proxied")
	server.Kill(b)
	b.see(outage, "^Not live: the server answered 502")
}
