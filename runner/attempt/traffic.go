package attempt

import (
	"context"
	"reflect"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Traffic is recorded less often as the attempt ages.
const fastestRecord, slowestRecord = 2 * time.Second, 15 * time.Second

// recordTraffic keeps the ledger's record up to date, until the function that it returns has recorded the last.
func (a *Attempt) recordTraffic(ctx context.Context) (finish func()) {
	r := trafficRecorder{Attempt: a}
	stop := Background(ctx, func(running context.Context) {
		for {
			select {
			case <-running.Done():
				return
			case <-time.After(min(max(time.Since(a.Began)/20, fastestRecord), slowestRecord)):
				_ = r.record(running) // the next covers it
			}
		}
	})
	return func() {
		stop()
		if err := Retry(ctx, func() error { return r.record(ctx) }); err != nil && ctx.Err() == nil {
			a.Log.Warn("cannot record the last of its traffic", "error", err)
		}
	}
}

type trafficRecorder struct {
	*Attempt
	// earlier is that of the attempts before, once it has been read. recorded is this one's.
	earlier  *schemas.Traffic
	recorded schemas.Traffic
}

func (r *trafficRecorder) record(ctx context.Context) error {
	own := r.VM.Traffic()
	if reflect.DeepEqual(own, r.recorded) {
		return nil
	}
	if r.earlier == nil {
		_, earlier, err := r.Host.Backend.Ledger.Traffic(ctx, r.Claim.Entry.ID)
		if err != nil {
			return err
		}
		r.earlier = &earlier
	}
	if err := r.Claim.RecordTraffic(ctx, r.earlier.Plus(own)); err != nil {
		return err
	}
	r.recorded = own
	return nil
}
