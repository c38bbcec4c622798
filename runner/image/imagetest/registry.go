package imagetest

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"github.com/rekindle-vm/rekindle/jobs/jobstest/child"
)

// The account that a private registry accepts.
const (
	User     = "tester"
	Password = "open-sesame"
)

// A Registry is Debian's docker-registry on a loopback port. It stops with the test.
type Registry struct {
	// Host is the registry's part of a reference, as in "127.0.0.1:40000".
	Host string

	cmd    *exec.Cmd
	exited <-chan struct{}
}

// StartRegistry starts a registry that anyone may use.
func StartRegistry(t testing.TB) *Registry {
	t.Helper()
	return start(t, "")
}

// StartPrivateRegistry starts a registry that demands User and Password.
func StartPrivateRegistry(t testing.TB) *Registry {
	t.Helper()
	hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	check(t, err)
	htpasswd := filepath.Join(t.TempDir(), "htpasswd")
	check(t, os.WriteFile(htpasswd, fmt.Appendf(nil, "%s:%s\n", User, hash), 0o600))
	return start(t, fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", htpasswd))
}

func start(t testing.TB, extraConfig string) *Registry {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "config.yml")
	check(t, os.WriteFile(config, fmt.Appendf(nil,
		"version: 0.1\nhttp: {addr: '127.0.0.1:0'}\nstorage: {filesystem: {rootdirectory: %q}}\n%s", dir, extraConfig), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	check(t, err)
	defer func() { check(t, log.Close()) }()

	r := &Registry{cmd: exec.Command("docker-registry", "serve", config)}
	r.cmd.Env = []string{} // it reads every REGISTRY_ variable as configuration
	r.cmd.Stdout, r.cmd.Stderr = log, log
	if r.exited, err = child.Start(r.cmd); err != nil {
		t.Fatalf("start a registry (Debian package docker-registry): %v", err)
	}
	t.Cleanup(r.Stop)
	r.Host = r.awaitAddress(t, log.Name())
	return r
}

var listening = regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)\D`)

func (r *Registry) awaitAddress(t testing.TB, logPath string) string {
	t.Helper()
	deadline := time.After(2 * time.Minute)
	for {
		log, err := os.ReadFile(logPath)
		check(t, err)
		if match := listening.FindSubmatch(log); match != nil {
			return string(match[1])
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-r.exited:
			log, err = os.ReadFile(logPath)
			check(t, err)
			t.Fatalf("the registry exited:\n%s", log)
		case <-deadline:
			t.Fatalf("the registry does not listen:\n%s", log)
		}
	}
}

// Stop kills the registry and waits for it. It may be called more than once.
func (r *Registry) Stop() {
	_ = r.cmd.Process.Kill() // fails only if it has exited
	<-r.exited
}

// Push stores the image under a name such as "team/app:1.0", and returns its full reference.
func (r *Registry) Push(t testing.TB, repoTag string, img v1.Image) string {
	t.Helper()
	ref := r.Host + "/" + repoTag
	tag, err := name.NewTag(ref)
	check(t, err)
	auth := &authn.Basic{Username: User, Password: Password}
	check(t, remote.Write(tag, img, remote.WithAuth(auth), remote.WithContext(t.Context())))
	return ref
}

// DockerConfig returns a folder, for $DOCKER_CONFIG, as `docker login` to this registry leaves it.
func (r *Registry) DockerConfig(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	auth := base64.StdEncoding.EncodeToString([]byte(User + ":" + Password))
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, r.Host, auth)
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	return dir
}
