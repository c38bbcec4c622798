package jobs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/webhook"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	deliverEvery = 500 * time.Millisecond
	noSigningKey = "the server has no key to sign webhooks with: give every server and runner the same --key-file"
)

// webhookSecrets returns an owner's secret under each key, the current one first.
func (k keyring) webhookSecrets(owner string) (secrets [][]byte) {
	for _, key := range k {
		secrets = append(secrets, key.Secret("webhooks of "+owner))
	}
	return secrets
}

// WebhookSecret returns what an owner's webhooks are signed with. An empty owner is the service's, or the default.
func (s *Service) WebhookSecret(owner string) (schemas.WebhookSecret, error) {
	owner, err := s.validOwner(owner)
	if err != nil {
		return schemas.WebhookSecret{}, err
	}
	secrets := s.backend.keys.webhookSecrets(owner)
	if len(secrets) == 0 {
		return schemas.WebhookSecret{}, errorf(ErrConflict, noSigningKey)
	}
	return schemas.WebhookSecret{Owner: owner, Secret: webhook.FormatSecret(secrets[0])}, nil
}

func (b *Backend) checkWebhook(spec schemas.Task) error {
	if spec.Webhook != "" && len(b.keys) == 0 {
		return &schemas.FieldError{Field: "webhook", Reason: noSigningKey}
	}
	return nil
}

// deliverer makes one server's tries, each in a goroutine of its own.
type deliverer struct {
	*Backend
	transports webhook.Transports
	sending    sync.WaitGroup
	// freed says that a try has ended, which may leave room for another.
	freed chan struct{}

	mu       sync.Mutex
	underWay []ledger.LeasedTry
}

func (b *Backend) deliverWebhooks(ctx context.Context, transports webhook.Transports) error {
	d := &deliverer{Backend: b, transports: transports, freed: make(chan struct{}, 1)}
	defer d.sending.Wait()
	return b.every(ctx, 0, "deliver webhooks", func(ctx context.Context) error {
		err := d.startDue(ctx)
		select {
		case <-ctx.Done():
		case <-d.freed:
		case <-time.After(deliverEvery):
		}
		return err
	})
}

func (d *deliverer) startDue(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	tries, err := d.Ledger.LeaseTries(ctx, d.underWay)
	d.underWay = append(d.underWay, tries...)
	for _, try := range tries {
		d.sending.Go(func() {
			defer d.finish(try)
			if err := d.send(ctx, try); err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotFound) {
				d.Log.Warn("a webhook's try will be repeated", "task", try.Task, "error", err)
			}
		})
	}
	return err
}

func (d *deliverer) finish(try ledger.LeasedTry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.Index(d.underWay, try)
	d.underWay = slices.Delete(d.underWay, i, i+1)
	notify(d.freed)
}

func (d *deliverer) send(ctx context.Context, try ledger.LeasedTry) error {
	message, err := d.Ledger.Message(ctx, try)
	if err != nil {
		return err
	}
	outcome := schemas.DeliveryTry{Error: noSigningKey}
	if secrets := d.keys.webhookSecrets(try.Owner); secrets != nil {
		outcome = message.Send(ctx, d.transports, secrets)
	}
	if outcome.Status == 0 && ctx.Err() != nil { // this server's stop is no failure of the receiver
		return ctx.Err()
	}
	// A reply that has come is recorded even during a stop, or the try would be made twice.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writerTimeout)
	defer cancel()
	return d.Ledger.RecordTry(ctx, try, outcome)
}
