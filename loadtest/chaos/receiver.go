package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// WebhookTry is one request that the receiver got.
type WebhookTry struct {
	ID, Type string
	// EndedAt is when the request says that its task ended.
	EndedAt            time.Time
	Verified, Accepted bool
}

// receiver takes every owner's webhooks. It refuses some, and is slow so that faults meet the tries.
type receiver struct {
	*httptest.Server
	// maxRefusals bounds those of one delivery, whose tries come further and further apart.
	maxRefusals int
	maxDelay    time.Duration

	mu        sync.Mutex
	verifiers map[string]*webhooks.Webhook
	tries     map[string][]WebhookTry
}

func newReceiver(brief bool) *receiver {
	r := &receiver{maxRefusals: 2, maxDelay: time.Second, verifiers: map[string]*webhooks.Webhook{}, tries: map[string][]WebhookTry{}}
	if brief {
		r.maxRefusals, r.maxDelay = 1, time.Millisecond
	}
	r.Server = httptest.NewServer(r)
	return r
}

func (r *receiver) fetchSecrets(ctx context.Context, api *client.Client) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, owner := range owners {
		secret, err := api.WebhookSecret(ctx, owner)
		if err == nil {
			r.verifiers[owner], err = webhooks.NewWebhook(secret.Secret)
		}
		if err != nil {
			return fmt.Errorf("get the webhook secret of %s: %w", owner, err)
		}
	}
	return nil
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil || !r.record(body, req.Header) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fleet.Sleep(req.Context(), rand.N(r.maxDelay))
}

func (r *receiver) record(body []byte, header http.Header) (accepted bool) {
	var payload schemas.WebhookPayload
	_ = json.Unmarshal(body, &payload) // its task is then left with no try, which the checker reports
	r.mu.Lock()
	defer r.mu.Unlock()
	id, verifier := payload.Data.ID, r.verifiers[payload.Data.Spec.Owner]
	try := WebhookTry{
		ID: header.Get(webhooks.HeaderWebhookID), Type: payload.Type, EndedAt: payload.Timestamp,
		Verified: verifier != nil && verifier.Verify(body, header) == nil,
		Accepted: len(r.tries[id]) >= r.maxRefusals || rand.N(3) > 0,
	}
	r.tries[id] = append(r.tries[id], try)
	return try.Accepted
}

func (r *receiver) copyTo(task *TaskHistory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	task.WebhookTries = r.tries[task.ID]
}
