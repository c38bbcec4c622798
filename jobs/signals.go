package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Signal sends any JSON to a task that has not ended, which keeps it until its program asks.
// A call that is repeated with the same key sends nothing more. The key may be empty.
func (s *Service) Signal(ctx context.Context, id, name, key string, data []byte) (schemas.Status, error) {
	line, err := schemas.ParseSignal(data)
	if err = cmp.Or(schemas.ValidateSignalName(name), err); err != nil {
		return schemas.Status{}, classify(err)
	}
	t, err := s.task(ctx, id)
	if err == nil {
		key = fmt.Sprintf("%.12x", sha256.Sum256([]byte(name+" "+cmp.Or(key, ledger.NewToken()))))
		t, err = s.backend.Ledger.Signal(ctx, &t.Record, name, key, line)
	}
	if err != nil {
		return schemas.Status{}, classify(err)
	}
	return s.statuses(ctx, t)[0], nil
}

// signalOf reads the subject of a signal.
func signalOf(subject string) (id, name string, ok bool) {
	rest, ok := strings.CutPrefix(subject, strings.TrimSuffix(schemas.SignalSubject("", ""), "."))
	id, name, _ = strings.Cut(rest, ".")
	return id, name, ok
}

func (b *Backend) takeSignal(ctx context.Context, s queue.Submission, id, name string) error {
	// Servers share the messages, and one that is delivered again comes late.
	if err := b.Queue.AwaitEarlier(ctx, s); err != nil {
		return err
	}
	s.Turn.Await()
	_, err := NewService(b).Signal(ctx, id, name, derivedID(s, 0), s.Data)
	if err != nil {
		err = fmt.Errorf("signal %.64q for task %.64q: %w", name, id, err)
	}
	return b.rejectIfRefused(ctx, s, "", err)
}
