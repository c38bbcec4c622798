package sim

import "sync"

// memory is a guest's [proto.Memory].
type memory struct {
	mu          sync.Mutex
	used, grant int64
	final       bool
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func (m *memory) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change(); m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await reports whether holds came true before done was closed.
func (m *memory) await(holds func() bool, done <-chan struct{}) bool {
	for {
		m.mu.Lock()
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		yes, changed := holds(), m.changed
		m.mu.Unlock()
		if yes {
			return true
		}
		select {
		case <-changed:
		case <-done:
			return false
		}
	}
}

func (m *memory) Limit(grant int64, final bool) error {
	m.update(func() { m.grant, m.final = grant, final })
	return nil
}

func (m *memory) AwaitUse(bytes int64, hungUp <-chan struct{}) error {
	m.await(func() bool { return m.used >= bytes }, hungUp)
	return nil
}

// Allocate makes the program hold that many bytes in all. Past its grant it waits for more,
// and if there is none, it is killed.
func (g *Guest) Allocate(bytes int64) {
	m, fits := &g.machine.agent.memory, false
	m.update(func() { m.used = bytes })
	g.rest(func() {
		m.await(func() bool {
			fits = bytes <= m.grant
			return fits || m.final
		}, g.Context().Done())
	})
	if !fits {
		g.OOM()
	}
	g.Hold(bytes)
}
