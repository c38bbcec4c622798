package clients

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// TestClients runs each package's own tests against one `rekindle dev`, which it describes in their environment.
func TestClients(t *testing.T) {
	busybox := rig.Busybox(t)
	python := imagetest.Build(t, v1.Config{}, imagetest.Debian(t, imagetest.Standard...))
	busyboxLayout, pythonLayout := imagetest.Layout(t, busybox), imagetest.Layout(t, python)

	secrets := t.TempDir()
	if err := os.WriteFile(filepath.Join(secrets, "API_KEY"), []byte("a-key-for-tests"), 0o600); err != nil {
		t.Fatal(err)
	}

	// The archive lies outside --local-images, so a client has to upload it.
	dir, images := t.TempDir(), t.TempDir()
	dev := rig.QuickDev(t, dir, "--allow-net", "127.0.0.0/8", "--secrets-dir", secrets,
		"--local-images", busyboxLayout, "--local-images", pythonLayout, "--local-images", images)
	env := append(os.Environ(),
		"REKINDLE_URL="+dev.URL,
		"REKINDLE_TOKEN=",
		"TEST_PROGRAM="+rig.Program(t),
		"TEST_NATS_URL="+dev.NATSURL,
		"TEST_REDIS_URL=unix://"+filepath.Join(dir, "redis", "redis.sock"),
		"TEST_BUSYBOX_LAYOUT="+busyboxLayout,
		"TEST_BUSYBOX_ARCHIVE="+imagetest.Archive(t, busybox),
		"TEST_PYTHON_LAYOUT="+pythonLayout,
	)
	t.Run("Python", func(t *testing.T) { testPython(t, env) })
	t.Run("TypeScript", func(t *testing.T) { testTypeScript(t, env, images) })
	dev.Stop(t)
}
