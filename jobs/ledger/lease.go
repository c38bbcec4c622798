package ledger

import (
	"context"
	"fmt"
	"time"
)

// Standing is what a renewal found of a claim.
type Standing int

// The standings, as renew.lua numbers them.
const (
	Fenced    Standing = iota // the claim is over
	Held                      // the lease was extended
	Cancelled                 // extended, but a user wants the task stopped
)

// Renew extends the claims' leases to a term from now. A lease that has run out
// is extended too, as long as nobody has ended its attempt.
func (l *Ledger) Renew(ctx context.Context, term time.Duration, claims ...*Claim) ([]Standing, error) {
	keys, args := make([]string, len(claims)), []any{term.Milliseconds()}
	for i, c := range claims {
		keys[i] = taskKey(c.Task.ID)
		args = append(args, c.Task.ID, c.Task.Token)
	}
	reply, err := l.run(ctx, renewScript, keys, args...)
	if err != nil {
		return nil, fmt.Errorf("renew leases: %w", err)
	}
	standings := make([]Standing, len(claims))
	for i, n := range reply.Val().([]any) {
		standings[i] = Standing(n.(int64))
	}
	return standings, nil
}

// Heartbeat tells the ledger that it is reachable, and returns its time. Every
// daemon calls it at an interval. Leases lapse only as heartbeats arrive, and a gap
// between heartbeats counts as an outage, after which takeovers wait one term.
func (l *Ledger) Heartbeat(ctx context.Context, interval time.Duration) (time.Time, error) {
	silence := max(interval*3/2, 2*time.Second)
	reply, err := l.run(ctx, heartbeatScript, nil, format, NewToken(), silence.Milliseconds())
	if err != nil {
		return time.Time{}, err
	}
	values := reply.Val().([]any)
	if stored := values[0].(int64); stored > format {
		return time.Time{}, fmt.Errorf("%w: Redis holds format %d and this program knows %d; upgrade it", ErrNewerFormat, stored, format)
	}
	return time.UnixMilli(values[1].(int64)), nil
}
