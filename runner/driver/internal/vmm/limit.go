package vmm

import (
	"fmt"
	"os"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// watchEvery is how often the memory of a monitor without a cgroup is measured.
const watchEvery = 100 * time.Millisecond

// Grant implements driver.Machine.Grant.
func (p *Process) Grant(memory int64) error {
	spec := p.spec
	spec.Grant = memory
	if p.limit.Store(spec.HostLimit()); p.cgroup == nil {
		return nil
	}
	if err := p.cgroup.SetLimit(spec.HostLimit()); err != nil {
		return fmt.Errorf("raise the monitor's limit: %w", err)
	}
	return nil
}

// enforceLimit stands in for a cgroup. It returns once the guest's RAM alone bounds the monitor.
func (p *Process) enforceLimit() {
	for ticker := time.NewTicker(watchEvery); p.limit.Load() < p.spec.RAM()+driver.MonitorMemory; {
		select {
		case <-p.done:
			return
		case <-ticker.C:
		}
		if p.Footprint() > p.limit.Load() {
			p.Kill(driver.HostOOM, "the runner killed the monitor for using more memory than it was granted")
		}
	}
}

// Footprint implements driver.Machine.Footprint.
func (p *Process) Footprint() int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.Pid()))
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}
