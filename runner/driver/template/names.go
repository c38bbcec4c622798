package template

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

const preparedSuffix = ".prepared" + suffix

func isPrepared(name string) bool { return strings.HasSuffix(name, preparedSuffix) }

// bootID stands for the host's processor, microcode and kernel: changing any takes a reboot.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

// names are those of the templates that would serve a spec. They change with the files that the templates are made of.
type names struct {
	blank string
	// prepared is empty if the spec has no Setup.
	prepared string
}

func (d *Driver) names(spec driver.Spec) (n names) {
	digest := sha256.Sum256(fmt.Append(nil, bootID(), DiskSize, d.cloner.Fingerprint(spec)))
	n.blank = fmt.Sprintf("%s-%dcpu-%dMiB-%x%s", d.Name(), spec.VCPUs, spec.RAM()>>20, digest[:8], suffix)
	if spec.Setup != nil {
		digest = sha256.Sum256(fmt.Appendf(nil, "%s %d %#v", Stamp(d.store.files(n.blank).Memory, spec.RootDisk), spec.Disk, *spec.Setup))
		n.prepared = fmt.Sprintf("%s-%x%s", d.Name(), digest[:16], preparedSuffix)
	}
	return n
}

func (n names) bestFirst() []string {
	if n.prepared == "" {
		return []string{n.blank}
	}
	return []string{n.prepared, n.blank}
}
