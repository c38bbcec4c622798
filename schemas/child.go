package schemas

import (
	"cmp"
	"slices"
	"strings"
)

// The limits of the tasks that one task may spawn, and those in turn.
const (
	MaxDepth       = 8
	MaxDescendants = 1000
	MaxChildKey    = 256
)

// ParseChild reads one task, in any form that [ParseTasks] takes, that a hostile guest wants
// to spawn. It fills in what the parent passes on, and refuses whatever goes beyond the parent.
// With publicOnly, the child must be kept from every private address, whatever its names resolve to.
func ParseChild(data []byte, parent Task) (child Task, publicOnly bool, _ error) {
	child, err := parseOne(data, "a child", `{"command": "python read.py"}`, func(d *decoder, source field) (t Task) {
		var v VMSpec
		d.record(source, d.taskFields(&t, &v).with(setters{
			"id": func(f field) { d.fail(f, "a child is named after its key; leave this out") },
			"network": func(f field) { // or public could not be told from nothing
				if v.Network = d.network(f); !v.Network.None && v.Network.Allow == nil && parent.Network.restricted() {
					v.Network.Allow = []string{"public"}
				}
			},
		}))
		t.SetVM(v)
		t = t.inheriting(parent)
		d.report(cmp.Or(t.ValidateSubmitted(), t.checkWithin(parent)))
		return t
	})
	if err == nil {
		publicOnly, err = child.Network.within(parent.Network)
	}
	return child, publicOnly, err
}

func (t Task) inheriting(parent Task) Task {
	t.Image, t.Owner, t.Queue = cmp.Or(t.Image, parent.Image), cmp.Or(t.Owner, parent.Owner), cmp.Or(t.Queue, parent.Queue)
	t.Priority, t.Disk = cmp.Or(t.Priority, parent.Priority), cmp.Or(t.Disk, parent.Disk)
	t.Memory = cmp.Or(t.Memory, min(parent.Memory, cmp.Or(t.MaxMemory, parent.Memory)))
	t.MaxMemory = cmp.Or(t.MaxMemory, max(parent.MaxMemory, t.Memory))
	if !t.Network.restricted() {
		t.Network = parent.Network
	}
	return t
}

func (t Task) checkWithin(parent Task) error {
	for i, name := range t.Secrets {
		if !slices.Contains(parent.Secrets, name) {
			return invalid(element("secrets", i), "its parent has no such secret")
		}
	}
	// A registry or a webhook is a host of the guest's choosing, and so a way out.
	_, closed := Network{}.within(parent.Network)
	switch {
	case t.Owner != parent.Owner:
		return invalid("owner", "must be its parent's, %s", parent.Owner)
	case t.Queue != parent.Queue:
		return invalid("queue", "must be its parent's, %s", parent.Queue)
	case t.Memory > parent.MaxMemory:
		return invalid("memory", "is more than its parent's max_memory, %v", parent.MaxMemory)
	case t.MaxMemory > parent.MaxMemory:
		return invalid("max_memory", "is more than its parent's, %v", parent.MaxMemory)
	case t.VCPUs > parent.VCPUs:
		return invalid("vcpus", "is more than its parent's, %d", parent.VCPUs)
	case t.Disk > parent.Disk:
		return invalid("disk", "is more than its parent's, %v", parent.Disk)
	case t.Image != parent.Image && (strings.HasPrefix(t.Image, "oci:") || strings.HasPrefix(t.Image, "docker-archive:")):
		return invalid("image", "a guest cannot name a path on its runner; give that image a name with `rekindle image set`")
	case closed != nil && t.Image != parent.Image && !strings.HasPrefix(t.Image, NamedPrefix):
		return invalid("image", "must be its parent's or a named image, since the parent's network is not public")
	case closed != nil && t.Webhook != "" && t.Webhook != parent.Webhook:
		return invalid("webhook", "must be its parent's, since the parent's network is not public")
	}
	return nil
}

func (n Network) restricted() bool { return n.None || n.Allow != nil }

// within fails if a valid network allows more than another. With publicOnly, that holds only as long as n reaches nothing private.
func (n Network) within(outer Network) (publicOnly bool, _ error) {
	rules, _ := n.Rules()
	bounds, _ := outer.Rules()
	exceptions := slices.DeleteFunc(slices.Clone(bounds), func(r NetRule) bool { return !r.Except })
	for i, r := range rules {
		listed := slices.ContainsFunc(bounds, func(bound NetRule) bool { return bound.covers(r) })
		keepsExceptions := !slices.ContainsFunc(exceptions, func(e NetRule) bool { return !slices.Contains(rules, e) })
		switch {
		case r.Except, listed && (!r.Public || keepsExceptions):
		case len(exceptions) == 0 && r.mayBePublic() && slices.ContainsFunc(bounds, func(bound NetRule) bool { return bound.covers(NetRule{Public: true, Port: r.Port}) }):
			publicOnly = true
		default:
			return false, invalid(element("network.allow", i), "allows more than its parent's network does")
		}
	}
	return publicOnly, nil
}

// covers reports whether r allows all that a rule of the same kind does.
func (r NetRule) covers(other NetRule) bool {
	switch {
	case r.Except || r.Port != 0 && r.Port != other.Port:
		return false
	case other.Domain != "":
		return r.Names(other.Domain)
	case other.Public:
		return r.Public
	}
	return r.Prefix.Contains(other.Prefix.Addr()) && r.Prefix.Bits() <= other.Prefix.Bits()
}

func (r NetRule) mayBePublic() bool {
	addr := r.Prefix.Addr()
	return r.Domain != "" && !strings.HasSuffix(r.Domain, ".internal") || addr.IsGlobalUnicast() && !addr.IsPrivate()
}
