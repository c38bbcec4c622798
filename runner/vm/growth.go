package vm

import (
	"context"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// AwaitUse tells the guest of its grant, and returns once its commands hold that many
// bytes that cannot be reclaimed. Past the grant they wait, and are not killed.
func (v *VM) AwaitUse(ctx context.Context, bytes int64) error {
	return v.request(ctx, proto.KindGrant, proto.Grant{Bytes: v.grant.Load(), AnswerAt: bytes})
}

// Grow raises the grant on the host. The guest learns of it from the next AwaitUse or EndGrowth.
func (v *VM) Grow(grant int64) error {
	if err := v.machine.Grant(grant); err != nil {
		return err
	}
	v.grant.Store(grant)
	return nil
}

// EndGrowth has the guest kill a command that needs more than the grant.
func (v *VM) EndGrowth(ctx context.Context) error { return v.AwaitUse(ctx, 0) }

// Grant is how much memory the commands may use now.
func (v *VM) Grant() int64 { return v.grant.Load() }

// Ceiling is the most that the grant can be.
func (v *VM) Ceiling() int64 { return v.config.Memory }
