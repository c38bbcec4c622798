package conformance_test

import (
	"os"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/drivers"
	"github.com/rekindle-vm/rekindle/runner/sandbox"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/vmtest"
)

// BenchmarkFirstCommand times the life of a sandbox that runs one empty command.
func BenchmarkFirstCommand(b *testing.B) {
	check := func(b *testing.B, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	driver, _, err := drivers.Open(b.Context(), drivers.Config{
		Name: os.Getenv("REKINDLE_TEST_DRIVER"), Dir: b.TempDir(), Guest: vmtest.Guest(b), Templates: vmtest.TemplateDir(),
	})
	check(b, err)
	config := sandbox.Config{RootDisk: vmtest.RootDisk(b), VCPUs: 1, Memory: 512 << 20, Disk: 8 << 30}
	driver.Prepare(vm.Spec{VCPUs: config.VCPUs, Memory: config.Memory, Disk: config.Disk})
	driver.Wait()

	live := func(driver vm.Driver) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				box, err := sandbox.Start(b.Context(), driver, config)
				check(b, err)
				p, err := box.Run(b.Context(), sandbox.Command{Args: []string{"true"}})
				check(b, err)
				_, err = p.Wait(b.Context())
				check(b, err)
				check(b, box.Close())
			}
		}
	}
	b.Run("booted", live(driver.Driver))
	b.Run("cloned", live(driver))
}
