package ledger

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/jobs/webhook"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The commit that ends a task adds a delivery to its record. A server leases that, sends it and
// records the try. If the server dies first, the lease ends, and another makes the same try.

const (
	// maxDeliveries is how many one task remembers.
	maxDeliveries = 16
	deliveryLease = 2 * webhook.Timeout
	// These bound one server's tries at once, so that slow receivers cannot take them all.
	maxTries, maxOwnersTries, maxReceiversTries = 512, 64, 8
)

var deliveriesScript = script("deliveries", "allow-oom")

func payloadField(delivery string) string { return "payload:" + delivery }
func isPending(d schemas.Delivery) bool   { return d.State == schemas.DeliveryPending }

// receiverOf is a digest, since a guest may have chosen the URL.
func receiverOf(address string) string {
	u, err := url.Parse(address)
	if address == "" || err != nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.ToLower(u.Host))))
}

func (tx *txn) addDelivery() {
	if tx.Receiver == "" {
		return
	}
	d := schemas.Delivery{
		ID: fmt.Sprintf("msg_%s_%d", tx.Incarnation, tx.Round), Type: "task." + string(tx.State), State: schemas.DeliveryPending, NextTryAt: tx.Now,
	}
	tx.Deliveries = append(slices.Clip(tx.Deliveries), d)
	tx.setNextTry(d.ID, d.NextTryAt)
}

// setNextTry takes zero for none.
func (tx *txn) setNextTry(delivery string, at time.Time) {
	receivers, member := webhooksKey+":"+tx.Owner, tx.ID+" "+delivery
	if at.IsZero() {
		tx.do("ZREM", receivers+":"+tx.Receiver, member)
		return
	}
	tx.do("ZADD", receivers+":"+tx.Receiver, at.UnixMilli(), member)
	tx.do("ZADD", receivers, "LT", at.UnixMilli(), tx.Receiver)
	tx.do("ZADD", webhooksKey, "LT", at.UnixMilli(), tx.Owner)
}

// payload is that of the newest delivery of a task that has ended.
func (e *Entry) payload() schemas.WebhookPayload {
	status := e.Status()
	status.Deliveries = nil
	return schemas.WebhookPayload{Type: e.Deliveries[len(e.Deliveries)-1].Type, Timestamp: e.EndedAt, Data: status}
}

// keepPayload comes before a retry. It stores the status that has yet to be delivered, and makes room for the next delivery.
func (tx *txn) keepPayload() error {
	if len(tx.Deliveries) == 0 {
		return nil
	}
	if newest := tx.Deliveries[len(tx.Deliveries)-1]; isPending(newest) {
		encoded := tx.encode(tx.payload())
		tx.set(payloadField(newest.ID), encoded)
		tx.do("HINCRBY", taskKey(tx.ID), signalBytesField, len(encoded))
		tx.adds += len(encoded)
	}
	if len(tx.Deliveries) < maxDeliveries {
		return nil
	}
	over := slices.IndexFunc(tx.Deliveries, func(d schemas.Delivery) bool { return !isPending(d) })
	if over < 0 {
		return conflict(fmt.Sprintf("task %q has %d deliveries to its webhook pending: wait for one, or submit it anew", tx.ID, maxDeliveries))
	}
	tx.Deliveries = slices.Delete(slices.Clone(tx.Deliveries), over, over+1)
	return nil
}

// A LeasedTry is a try that one server may make.
type LeasedTry struct{ Owner, Task, Delivery, receiver string }

// LeaseTries returns the tries that are due, as far as those under way leave room.
func (l *Ledger) LeaseTries(ctx context.Context, underWay []LeasedTry) (tries []LeasedTry, _ error) {
	args := []any{deliveryLease.Milliseconds(), maxTries, maxOwnersTries, maxReceiversTries}
	for _, try := range underWay {
		args = append(args, try.Owner, try.receiver)
	}
	reply, err := l.run(ctx, deliveriesScript, []string{webhooksKey}, args...)
	if err != nil {
		return nil, err
	}
	for _, row := range reply.Val().([]any) {
		words := row.([]any)
		task, delivery, _ := strings.Cut(words[2].(string), " ")
		tries = append(tries, LeasedTry{Owner: words[0].(string), receiver: words[1].(string), Task: task, Delivery: delivery})
	}
	return tries, nil
}

func (try LeasedTry) isPending(d schemas.Delivery) bool { return d.ID == try.Delivery && isPending(d) }

// Message returns what a try sends. It is ErrNotFound if the delivery is over, or its task was removed.
func (l *Ledger) Message(ctx context.Context, try LeasedTry) (m webhook.Message, _ error) {
	e, err := l.load(ctx, try.Task, specField, resultField, payloadField(try.Delivery))
	if err != nil {
		return m, err
	} else if !slices.ContainsFunc(e.Deliveries, try.isPending) {
		return m, notFound(try.Task)
	}
	m = webhook.Message{URL: e.TaskSpec.Webhook, PublicOnly: e.Lineage.GuestsWebhook, ID: try.Delivery}
	m.Body = []byte(e.fields[payloadField(try.Delivery)])
	if len(m.Body) == 0 {
		m.Body, err = wire.Marshal(e.payload())
	}
	return m, err
}

// RecordTry notes how a try went, and when the next is due.
func (l *Ledger) RecordTry(ctx context.Context, try LeasedTry, outcome schemas.DeliveryTry) error {
	field := payloadField(try.Delivery)
	_, err := l.update(ctx, try.Task, []string{field}, func(tx *txn) error {
		if outcome.Time.IsZero() {
			outcome.Time = tx.Now
		}
		i := slices.IndexFunc(tx.Deliveries, try.isPending)
		if i < 0 || slices.Contains(tx.Deliveries[i].Tries, outcome) { // the commit's reply was lost
			return errUnchanged
		}
		tx.Deliveries = slices.Clone(tx.Deliveries)
		d := &tx.Deliveries[i]
		d.Tries = append(slices.Clip(d.Tries), outcome)
		d.State, d.NextTryAt = webhook.After(d.Tries)
		tx.setNextTry(d.ID, d.NextTryAt)
		if kept := tx.fields[field]; kept != "" && !isPending(*d) {
			tx.do("HDEL", taskKey(tx.ID), field)
			tx.do("HINCRBY", taskKey(tx.ID), signalBytesField, -len(kept))
		}
		return nil
	})
	return err
}
