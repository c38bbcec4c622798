package fleet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Module is the prefix of this repository's packages.
const Module = "github.com/rekindle-vm/rekindle/"

// Programs are the packages that every fleet runs. Redis comes from PATH.
var Programs = []string{Module + "cmd/rekindle", "github.com/nats-io/nats-server/v2"}

// Build compiles programs into dir. Its args are those of `go build`, and the
// working folder must be inside the checkout.
func Build(ctx context.Context, dir string, args ...string) error {
	args = append([]string{"build", "-buildvcs=false", "-o", dir + string(filepath.Separator)}, args...)
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOGC=300")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
