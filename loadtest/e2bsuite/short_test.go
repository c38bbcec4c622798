package e2bsuite

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// TestShort runs test_short.py, through the newest Python SDK, on an image that other tests have cached.
func TestShort(t *testing.T) {
	alice, bob := "e2b_"+strings.Repeat("a", 40), "e2b_"+strings.Repeat("b", 40)
	layout := imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Debian(t, imagetest.Standard...)))
	dev := rig.Dev(t, t.TempDir(), "--token-file", tempFile(t, []byte("owner alice "+alice+"\nowner bob "+bob+"\n")), "--local-images", layout)
	dev.Token = alice
	dev.CLI(t, "image", "set", "base", "oci:"+layout).OK(t)

	cmd := pytest(t, "interpreter-venv", "-p", "no:cacheprovider", "test_short.py")
	cmd.Env = append(append(cmd.Env, sdkEnv(dev, alice)...), "TEST_OTHER_KEY="+bob, "TEST_PROGRAM="+rig.Program(t))
	rig.Capture(t, cmd).OK(t)
	dev.Stop(t)
}
