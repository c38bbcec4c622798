package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Work is the message that offers a task to runners, or that holds one which waits in the
// ledger. It has the whole spec, from which the task can be rebuilt if the ledger is lost.
type Work struct {
	Ticket      ledger.Ticket  `json:"ticket"`
	Spec        schemas.Task   `json:"spec"`
	Traceparent string         `json:"traceparent,omitempty"`
	Arrival     time.Time      `json:"arrival,omitzero"`
	Lineage     ledger.Lineage `json:"lineage,omitzero"`
	// InitialRecord spares the first claim its reads of the ledger.
	InitialRecord *ledger.InitialRecord `json:"newborn,omitempty"`
	// Held says that the task may have a held message too, as may any that has no InitialRecord.
	Held bool `json:"held,omitempty"`
}

// WorkOf is a task's message.
func WorkOf(t *ledger.Entry) Work {
	return Work{
		Ticket: t.Ticket(), Spec: t.TaskSpec, Traceparent: t.Traceparent, Arrival: cmp.Or(t.Arrival, t.CreatedAt), Lineage: t.Lineage,
		InitialRecord: t.InitialRecord(), Held: !t.OfferNow && t.Stage != ledger.Delivered,
	}
}

// workSubject is unique to one round of one task. So the stream itself can tell
// whether the message is there, which Nats-Msg-Id cannot: that swallows a
// republish for two minutes even after the first message is gone.
func workSubject(queue string, t ledger.Ticket) string {
	return fmt.Sprintf("rekindle.work.%s.%s.%s-%d", queue, t.ID, t.Incarnation, t.Round)
}

func ticketOf(r *ledger.Record) ledger.Ticket {
	return ledger.Ticket{ID: r.ID, Incarnation: r.Incarnation, Round: r.Round}
}

// Offer publishes a task's work message, unless the queue already has it.
func (q *Queue) Offer(ctx context.Context, t *ledger.Entry, turn Turn) error {
	return q.put(ctx, t.Queue, WorkOf(t), turn)
}

// OfferAll is Offer for several tasks, in order.
func (q *Queue) OfferAll(ctx context.Context, tasks []*ledger.Entry) error {
	var (
		turns  sequencer
		offers errgroup.Group
	)
	for _, t := range tasks {
		turn := turns.next()
		offers.Go(func() error {
			defer turn.run(func() {})
			return q.Offer(ctx, t, turn)
		})
	}
	return offers.Wait()
}

func (q *Queue) put(ctx context.Context, queue string, w Work, turn Turn) error {
	data, err := wire.Marshal(w)
	if err == nil {
		err = q.publishInTurn(ctx, turn, &nats.Msg{Subject: workSubject(queue, w.Ticket), Data: data}, jetstream.WithExpectLastSequencePerSubject(0))
	}
	switch errorCode(err) {
	case jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return nil
	}
	if err != nil {
		return fmt.Errorf("queue task %q: %w", w.Ticket.ID, wrapFull(err))
	}
	return nil
}

// publishInTurn holds up later turns while it sends, and not while the message is stored.
func (q *Queue) publishInTurn(ctx context.Context, turn Turn, msg *nats.Msg, opts ...jetstream.PublishOpt) (err error) {
	var stored jetstream.PubAckFuture
	if turn.run(func() { stored, err = q.js.PublishMsgAsync(msg, opts...) }); err != nil {
		return err
	}
	return awaitAck(ctx, stored)
}

func awaitAck(ctx context.Context, stored jetstream.PubAckFuture) error {
	select {
	case <-stored.Ok():
		return nil
	case err := <-stored.Err():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Offered reports whether the queue has a task's work message.
func (q *Queue) Offered(ctx context.Context, r *ledger.Record) (bool, error) {
	msg, err := q.last(ctx, workStream, workSubject(r.Queue, ticketOf(r)))
	return msg.seq > 0, err
}

// Withdraw deletes a task's messages, offered and held.
func (q *Queue) Withdraw(ctx context.Context, r *ledger.Record) error {
	return errors.Join(q.remove(ctx, r.Queue, ticketOf(r)), q.Release(ctx, ticketOf(r)))
}

// remove deletes a message by its sequence. To purge its subject, NATS would read a whole block of the stream.
func (q *Queue) remove(ctx context.Context, queue string, t ledger.Ticket) error {
	msg, err := q.last(ctx, workStream, workSubject(queue, t))
	if msg.seq == 0 {
		return err
	}
	return q.removeAt(ctx, workSubject(queue, t), msg.seq)
}

func (q *Queue) removeAt(ctx context.Context, subject string, seq uint64) error {
	err := q.call(ctx, func(ctx context.Context) error { return q.work.DeleteMsg(ctx, seq) })
	if err != nil {
		if now, lookErr := q.last(ctx, workStream, subject); lookErr == nil && now.seq != seq { // another has deleted it
			return nil
		}
	}
	return err
}

// cancelSubject carries hints, which are not stored: a runner that misses one
// learns the same at its next renewal.
const cancelSubject = "rekindle.cancel"

// HintCancel tells the runners to check now whether a task is to be cancelled.
func (q *Queue) HintCancel(id string) error { return q.conn.Publish(cancelSubject, []byte(id)) }

// OnCancelHint calls f for each hint, until stop is called.
func (q *Queue) OnCancelHint(f func(id string)) (stop func() error, err error) {
	sub, err := q.conn.Subscribe(cancelSubject, func(msg *nats.Msg) { f(string(msg.Data)) })
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", cancelSubject, err)
	}
	return sub.Unsubscribe, nil
}

const (
	// soleQueuePoll and sharedPoll are how long a pull waits on the first queue.
	// With several queues, it is the longest that the others go unchecked.
	soleQueuePoll = 2 * time.Second
	sharedPoll    = 250 * time.Millisecond
	// minRedelivery keeps a message from spinning between server and runner.
	minRedelivery = 5 * time.Millisecond
)

// Intake pulls work messages for one runner. It buffers none, since a buffered message's
// timer would run while no one else could have it.
type Intake struct {
	queue     *Queue
	lease     time.Duration
	joined    time.Time
	consumers []jetstream.Consumer
	// backlog says that more was waiting behind the last message.
	backlog bool
}

// Intake joins the named queues, given in priority order. A message that is not
// extended or acknowledged within a lease is delivered again.
func (q *Queue) Intake(ctx context.Context, names []string, lease time.Duration) (*Intake, error) {
	in := &Intake{queue: q, lease: lease, joined: time.Now()}
	for _, name := range names {
		consumer, err := q.work.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: "queue-" + name, FilterSubject: "rekindle.work." + name + ".>", AckWait: lease,
			// Running tasks, and those waiting out a delay, are all unacknowledged.
			MaxAckPending: -1, MaxWaiting: 10_000,
		})
		if err != nil {
			return nil, fmt.Errorf("join queue %s: %w", name, err)
		}
		in.consumers = append(in.consumers, consumer)
	}
	return in, nil
}

// Next waits a moment for work. It returns several messages, up to most, only if
// they were waiting already. Some may come with an error.
func (in *Intake) Next(ctx context.Context, most int) ([]*Delivery, error) {
	wait := soleQueuePoll
	if len(in.consumers) > 1 {
		// [Delivery.HigherPriorityWaiting] cannot see a message that awaits redelivery, so pull none that might not fit.
		wait, most = sharedPoll, 1
	}
	if len(in.consumers) > 1 || in.backlog {
		for rank, consumer := range in.consumers {
			batch, err := consumer.FetchNoWait(most)
			if got, err := in.take(rank, batch, err); len(got) > 0 || err != nil {
				return got, err
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	batch, err := in.consumers[0].Fetch(1, jetstream.FetchContext(ctx))
	return in.take(0, batch, err)
}

func (in *Intake) take(rank int, batch jetstream.MessageBatch, err error) (got []*Delivery, errs error) {
	in.backlog = false
	if err == nil {
		for msg := range batch.Messages() {
			if d, err := in.read(rank, msg); err != nil {
				errs = errors.Join(errs, err)
			} else {
				got = append(got, d)
			}
		}
		err = batch.Error()
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
		errs = errors.Join(errs, fmt.Errorf("pull work: %w", err))
	}
	return got, errs
}

func (in *Intake) read(rank int, msg jetstream.Msg) (*Delivery, error) {
	d := &Delivery{msg: msg, intake: in, rank: rank}
	meta, err := msg.Metadata()
	if err = errors.Join(err, json.Unmarshal(msg.Data(), &d.Work)); err != nil {
		// If it stood for a task, the reconciler will publish a valid one.
		return nil, errors.Join(fmt.Errorf("drop unreadable message on %s: %w", msg.Subject(), err), msg.Term())
	}
	d.seq = meta.Sequence.Stream
	if in.backlog = meta.NumPending > 0; meta.NumDelivered > 1 {
		d.InitialRecord = nil // the task may have run since
	}
	return d, nil
}

// Delivery is a work message that a runner has pulled.
type Delivery struct {
	Work
	msg    jetstream.Msg
	seq    uint64
	intake *Intake
	rank   int
}

// Extend postpones redelivery by a lease. It must not be called after Redeliver,
// whose delay it would replace.
func (d *Delivery) Extend() error { return d.msg.InProgress() }

// KeepExtending calls Extend at an interval, whenever wanted says so, until stop has returned. All of
// an Intake's deliveries do so at the same moments, so that NATS reads and stores them together.
func (d *Delivery) KeepExtending(interval time.Duration, wanted func() bool) (stop func()) {
	return keepExtending(d.msg, d.intake.joined, interval, wanted)
}

func keepExtending(msg jetstream.Msg, from time.Time, interval time.Duration, wanted func() bool) (stop func()) {
	done := make(chan struct{})
	var extending sync.WaitGroup
	extending.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval - time.Since(from)%interval):
				if wanted() {
					_ = msg.InProgress() // at worst it is delivered again, which the ledger makes harmless
				}
			}
		}
	})
	return func() {
		close(done)
		extending.Wait()
	}
}

// Remove returns once the message is gone, so that the task can have another.
func (d *Delivery) Remove(ctx context.Context) error {
	return d.intake.queue.removeAt(ctx, d.msg.Subject(), d.seq)
}

// Ack is cheaper than Remove, but a cluster deletes the message later, and after a fault perhaps only at an audit.
func (d *Delivery) Ack(ctx context.Context) error {
	return d.intake.queue.call(ctx, d.msg.DoubleAck)
}

// Redeliver has the message delivered again after a delay. A delay is cut to one
// lease, as a stale runner's would otherwise hold up the task's real owner.
func (d *Delivery) Redeliver(delay time.Duration) error {
	return d.msg.NakWithDelay(min(max(delay, minRedelivery), d.intake.lease))
}

// HigherPriorityWaiting reports whether a queue of higher priority has fresh work.
func (d *Delivery) HigherPriorityWaiting(ctx context.Context) bool {
	for _, consumer := range d.intake.consumers[:d.rank] {
		var pending uint64
		err := d.intake.queue.call(ctx, func(ctx context.Context) error {
			info, err := consumer.Info(ctx)
			if err == nil {
				pending = info.NumPending
			}
			return err
		})
		if err == nil && pending > 0 {
			return true
		}
	}
	return false
}
