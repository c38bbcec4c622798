package jobstest

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Forget makes a consumer lose track of its next message, as a crash in a cluster
// can: the stream keeps it, and it is never delivered again. No one else may be pulling.
func Forget(t testing.TB, js jetstream.JetStream, stream string, config jetstream.ConsumerConfig) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("make %s forget a message: %v", config.Durable, err)
		}
	}
	once := config
	once.MaxDeliver = 1
	consumer, err := js.CreateOrUpdateConsumer(t.Context(), stream, once)
	check(err)
	msg, err := consumer.Next(jetstream.FetchMaxWait(Timeout))
	check(err)
	held, err := consumer.Info(t.Context())
	check(errors.Join(err, msg.Nak()))
	Eventually(t, "the consumer has given up", func() bool {
		if again, err := consumer.Next(jetstream.FetchMaxWait(100 * time.Millisecond)); err == nil {
			t.Fatalf("%s was delivered", again.Subject())
		}
		info, err := consumer.Info(t.Context())
		return err == nil && info.NumAckPending < held.NumAckPending
	})
	_, err = js.UpdateConsumer(t.Context(), stream, config)
	check(err)
}
