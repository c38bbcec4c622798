package chaos

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// An older message that is still held keeps the consumer's floor below the forgotten one.
func TestAnElectionBringsBackAForgottenTask(t *testing.T) {
	ctx, r := started(t)

	// No runner serves this queue, so the test plays one.
	queue := jetstream.ConsumerConfig{Durable: "queue-idle", FilterSubject: "rekindle.work.idle.>", AckWait: time.Hour}
	consumer, err := r.js.CreateConsumer(ctx, "REKINDLE_WORK", queue)
	must(t, err)
	// Such a queue is offered only one task at a time, so the older message is no task's.
	_, err = r.js.Publish(ctx, "rekindle.work.idle.older.0", []byte("{}"))
	must(t, err)
	spec := r.spec(r.open(Scenario{}).Scenario)
	spec.Queue = "idle"
	_, err = r.api.Submit(ctx, spec)
	must(t, err)
	older, err := consumer.Next()
	must(t, err)
	jobstest.Forget(t, r.js, "REKINDLE_WORK", queue)

	// A server must have seen the consumer under one leader, to notice the next.
	var elect time.Time
	eventually(ctx, t, func() error {
		if time.Now().After(elect) {
			elect = time.Now().Add(10 * time.Second)
			must(t, r.js.Conn().Publish("$JS.API.CONSUMER.LEADER.STEPDOWN.REKINDLE_WORK.queue-idle", nil))
		}
		msg, err := consumer.Next(jetstream.FetchMaxWait(time.Second))
		if err == nil && msg.Subject() == older.Subject() {
			err = errors.New("only the older task came")
		}
		return err
	})
}
