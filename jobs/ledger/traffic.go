package ledger

import (
	"context"
	"encoding/json"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Traffic reads what a task or a sandbox has sent and received.
func (l *Ledger) Traffic(ctx context.Context, id string) (*Record, schemas.Traffic, error) {
	traffic := schemas.Traffic{Hosts: []schemas.HostTraffic{}}
	e, err := l.loadExisting(ctx, id, trafficField)
	if err != nil {
		return nil, traffic, err
	}
	if stored, ok := e.fields[trafficField]; ok {
		err = json.Unmarshal([]byte(stored), &traffic)
	}
	return &e.Record, traffic, err
}

// RecordTraffic replaces that of this attempt and all before it. It publishes no event.
func (c *Claim) RecordTraffic(ctx context.Context, traffic schemas.Traffic) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.grows = true
		tx.set(trafficField, tx.encode(traffic))
		return nil
	})
	return err
}
