package image_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
)

func as(owner string, req image.Request) image.Request {
	req.Owner = owner
	return req
}

func sharing(prefixes ...string) image.Config {
	var cfg image.Config
	for _, text := range prefixes {
		cfg.Registries.Shared = append(cfg.Registries.Shared, must(image.ParsePrefix(text)))
	}
	return cfg
}

func allowing(address string) image.Config {
	return image.Config{Registries: image.Registries{AllowNet: []network.Range{must(network.ParseRange(address))}}}
}

func auths(key, password string) string {
	return fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, key, imagetest.User, password)
}

// withOwners is a cache that reads owners' logins, and may pull from loopback.
func withOwners(t *testing.T, cfg image.Config) cache {
	cfg.Registries.AllowNet, cfg.Registries.OwnersDir = onLoopback.AllowNet, t.TempDir()
	return newCache(t, cfg)
}

func (c cache) loginAs(t *testing.T, owner, config string) {
	dir := filepath.Join(c.config.Registries.OwnersDir, owner, ".docker")
	check(t, os.MkdirAll(dir, 0o700))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
}

func byName(host string) string { return strings.Replace(host, "127.0.0.1", "localhost", 1) }

func TestAGuestsChoiceReachesOnlySharedPrivateAddresses(t *testing.T) {
	reg := newRegistry(t)
	req := reg.push(t, "team/app:1", saying(t, "hello"))
	req.PublicOnly = true
	for _, cfg := range []image.Config{allowing(reg.host), {Registries: image.Registries{SingleUser: true}}} {
		newCache(t, cfg).wantError(t, req, permanent, "loopback")
	}
	newCache(t, sharing(reg.host)).wantMessage(t, req, "hello")
}

func TestPrivateAddressesNeedTheOperatorsWord(t *testing.T) {
	reg := newRegistry(t)
	req := reg.push(t, "team/app:1", saying(t, "hello"))
	_, port, _ := strings.Cut(reg.host, ":")
	before := reg.requests()

	c := newCache(t, sharing(reg.host+"/other"))
	c.wantError(t, req, permanent, "--shared-registry "+reg.host)
	for _, host := range []string{"localhost", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "[::1]"} {
		c.wantError(t, ref(host+":"+port+"/other/app"), permanent, "refused a request")
	}
	if n := reg.requests() - before; n > 0 {
		t.Errorf("the registry got %d requests", n)
	}
	for _, cfg := range []image.Config{sharing(reg.host), sharing(reg.host + "/team"), allowing(reg.host), {Registries: image.Registries{SingleUser: true}}} {
		newCache(t, cfg).wantMessage(t, req, "hello")
	}
	reg.Close()
	newCache(t, allowing(reg.host)).wantError(t, ref(byName(req.Ref)), transient, "dial tcp")
}

func TestRedirectsAndTokenServersFollowThePolicy(t *testing.T) {
	reg, inner, img := newRegistry(t), newRegistry(t), saying(t, "hello")
	req := reg.push(t, "app:1", img)
	inner.push(t, "app:1", img)
	inner.replace("/token", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"token": "t"}`) })
	redirect := func(inPath string) func() {
		return func() {
			reg.replace(inPath, func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, inner.URL+r.URL.Path, http.StatusTemporaryRedirect)
			})
		}
	}
	// The token server goes by name, since the library itself refuses a private IP address.
	for name, arrange := range map[string]func(){
		"first request": redirect("/v2/"), "manifest": redirect("/manifests/"), "layer": redirect(firstLayer(img).Hex),
		"token": func() { reg.demandToken("http://" + byName(inner.host) + "/token") },
	} {
		t.Run(name, func(t *testing.T) {
			arrange()
			before := inner.requests()
			newCache(t, allowing(reg.host)).wantError(t, req, permanent, "refused a request")
			newCache(t, sharing(reg.host)).wantError(t, req, permanent, "add --shared-registry")
			// Nor may a registry that is not shared lead to one that is.
			cfg := sharing(inner.host, byName(inner.host))
			cfg.Registries.AllowNet = allowing(reg.host).Registries.AllowNet
			newCache(t, cfg).wantError(t, req, permanent, "refused a request")
			if n := inner.requests() - before; n > 0 {
				t.Errorf("the private host got %d requests", n)
			}
			newCache(t, sharing(reg.host, inner.host, byName(inner.host))).wantMessage(t, req, "hello")
		})
	}
}

func (reg *faultyRegistry) demandToken(realm string) {
	reg.inject(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") != "" {
			return false
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", realm))
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
}

func TestErrorsDoNotQuoteATokenServer(t *testing.T) {
	reg, tokens := newRegistry(t), newRegistry(t)
	req := reg.push(t, "app:1", saying(t, "hello"))
	tokens.replace("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"key": "for the runner"}`) })
	reg.demandToken("http://" + byName(tokens.host))
	c := newCache(t, image.Config{})
	if text := c.wantError(t, req, transient, "no valid reply"); strings.Contains(text, "for the runner") {
		t.Errorf("the error repeats the reply: %s", text)
	}
	reg.demandToken(tokens.URL)
	c.wantError(t, req, permanent, "private IP address")
}

// Every request here goes to the proxy, which records it and passes nothing on.
func TestAProxyIsNoWayAroundThePolicy(t *testing.T) {
	proxy, asked := newRegistry(t), make(chan string, 100)
	proxy.inject(func(w http.ResponseWriter, r *http.Request) bool {
		asked <- r.Host
		w.WriteHeader(http.StatusTeapot)
		return true
	})
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "", "no_proxy": ""} {
		t.Setenv(name, value)
	}
	const private = "10.1.2.3:5000"
	c := newCache(t, allowing(private))
	c.wantError(t, ref("10.1.2.4:5000/app"), permanent, "the address is private")
	c.wantError(t, ref(proxy.host+"/app"), permanent, "loopback")
	if len(asked) > 0 {
		t.Fatalf("the proxy was asked for %s", <-asked)
	}
	c.wantError(t, ref(private+"/app"), permanent, "418")
	if got := <-asked; got != private {
		t.Errorf("the proxy was asked for %s", got)
	}
}

func TestCredentialsArePerOwner(t *testing.T) {
	reg, img := imagetest.StartPrivateRegistry(t), saying(t, "private")
	byTag := ref(reg.Push(t, "team/app:1", img))
	byDigest := ref(reg.Host + "/team/app@" + imagetest.Digest(t, img))
	common := ref(reg.Push(t, "common/app:1", saying(t, "common")))
	c := withOwners(t, sharing(reg.Host+"/common"))
	t.Setenv("DOCKER_CONFIG", reg.DockerConfig(t))
	wantDenied := func(owner string) {
		t.Helper()
		for _, req := range []image.Request{byTag, byDigest} {
			c.wantError(t, as(owner, req), permanent, "docker --config DIR/"+owner+"/.docker login "+reg.Host)
		}
	}

	c.wantMessage(t, as("bo", common), "common")
	wantDenied("bo")
	c.loginAs(t, "ann", auths("https://"+reg.Host+"/v1/", imagetest.Password))
	disk := c.wantMessage(t, as("ann", byTag), "private").Disk
	wantDenied("bo")
	c.loginAs(t, "bo", auths(reg.Host, "wrong"))
	wantDenied("bo")
	c.wantMessage(t, as("bo", common), "common")

	c.loginAs(t, "cy", auths(reg.Host+"/team", imagetest.Password))
	if got := c.wantMessage(t, as("cy", byDigest), "private").Disk; got != disk {
		t.Errorf("a second owner with access got the disk %s, want %s", got, disk)
	}
	c.loginAs(t, "di", fmt.Sprintf(`{"auths": {%q: {}}, "credsStore": "pass"}`, reg.Host))
	c.wantError(t, as("di", byTag), permanent, "cannot use a credential helper")
	c.loginAs(t, "di", `{"auths": `)
	c.wantError(t, as("di", byTag), permanent, "di/.docker/config.json in the runner's --secrets-dir is malformed")

	reg.Stop()
	c = newCache(t, c.config)
	for _, req := range []image.Request{byTag, byDigest} {
		c.wantMessage(t, as("ann", req), "private")
		c.wantError(t, as("bo", req), transient, "connection refused")
	}
}

func TestAManifestIsNoRightToCachedLayers(t *testing.T) {
	home, other, img := newRegistry(t), newRegistry(t), saying(t, "private")
	c := newCache(t, image.Config{})
	c.wantMessage(t, as("ann", home.push(t, "app:1", img)), "private")

	req := other.push(t, "app:1", img)
	other.replace(firstLayer(img).Hex, http.NotFound)
	c.wantError(t, as("bo", req), permanent, "not found")
}

func TestNoOwnerJoinsAPullWithAnothersLogin(t *testing.T) {
	reg, c, img := newRegistry(t), withOwners(t, image.Config{}), saying(t, "private")
	req := reg.push(t, "app:1", img)
	release := reg.hold(firstLayer(img))
	held := *reg.fault.Load()
	reg.inject(func(w http.ResponseWriter, r *http.Request) bool {
		if _, _, ok := r.BasicAuth(); ok {
			return held(w, r)
		}
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	c.loginAs(t, "ann", auths(reg.host, imagetest.Password))

	hers, his := c.startGet(t.Context(), as("ann", req)), c.startGet(t.Context(), as("bo", req))
	release()
	if err := <-his; err == nil || !strings.Contains(err.Error(), "access denied") {
		t.Errorf("an owner with no login got %v", err)
	}
	check(t, <-hers)
}
