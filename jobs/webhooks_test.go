package jobs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

var delivering = jobs.Upkeep{Webhooks: func(bool) http.RoundTripper { return &http.Transport{DisableKeepAlives: true} }}

// receiver verifies each request as its owner would, and keeps the bodies by webhook-id.
type receiver struct {
	url    string
	mu     sync.Mutex
	bodies map[string][]string
}

// receive answers with what status returns for the number of the try.
func (in *installation) receive(owner string, status func(try int) int) *receiver {
	verifier := must(standardwebhooks.NewWebhook(must(in.Service.WebhookSecret(owner)).Secret))
	r := &receiver{bodies: map[string][]string{}}
	r.url = apitest.Serve(in.t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err == nil {
			err = verifier.Verify(body, req.Header)
		}
		if err != nil && in.t.Context().Err() == nil {
			in.t.Error(err)
		}
		id := req.Header.Get("webhook-id")
		r.mu.Lock()
		r.bodies[id] = append(r.bodies[id], string(body))
		try := len(r.bodies[id])
		r.mu.Unlock()
		w.WriteHeader(status(try))
	}))
	return r
}

func (r *receiver) got(id string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bodies[id]
}

func accept(int) int { return http.StatusNoContent }

// cancelWith makes a task that has ended.
func (in *installation) cancelWith(owner, id, webhook string) {
	_, _, err := in.Service.Submit(in.t.Context(), schemas.Task{ID: id, Owner: owner, Image: "app", Webhook: webhook}, "")
	must(in.Service.Cancel(in.t.Context(), must(id, err)))
}

func (in *installation) afterTries(id string, delivery, tries int) (d schemas.Delivery) {
	jobstest.Eventually(in.t, fmt.Sprintf("%s has had %d tries", id, tries), func() bool {
		d = must(in.Service.Status(in.t.Context(), id)).Deliveries[delivery]
		return len(d.Tries) >= tries
	})
	return d
}

func TestEachEndIsDeliveredThroughARestartAndANewKey(t *testing.T) {
	t.Parallel()
	in, ctx := install(t, jobstest.Start(t)), t.Context()
	r := in.receive("alice", func(try int) int { return map[bool]int{true: 503, false: 200}[try == 1] })
	in.cancelWith("alice", "a", r.url)
	must(in.Service.Retry(ctx, "a", schemas.Overrides{}))
	in.Claim(t, "a").Succeed("42")
	must(0, in.Backend.ExpireAll(ctx)) // which must keep it

	stop := in.serveWith(delivering)
	in.afterTries("a", 0, 1)
	in.afterTries("a", 1, 1)
	stop()
	install(t, in.stores, func(c *jobs.Config) { c.Keys = []object.Key{object.Key("a newer key"), jobstest.Key} }).serveWith(delivering)

	for i, state := range []schemas.State{schemas.StateCancelled, schemas.StateSucceeded} {
		d := in.afterTries("a", i, 2)
		bodies := r.got(d.ID)
		if d.State != schemas.DeliveryDelivered || d.Tries[0].Status != 503 || !d.NextTryAt.IsZero() || len(bodies) != 2 || bodies[0] != bodies[1] {
			t.Fatalf("%+v: %q", d, bodies)
		}
		var p schemas.WebhookPayload
		must(0, json.Unmarshal([]byte(bodies[0]), &p))
		if p.Type != "task."+string(state) || p.Data.State != state || !p.Timestamp.Equal(p.Data.EndedAt) {
			t.Errorf("%s: %s", state, bodies[0])
		}
	}
	must(0, in.Backend.ExpireAll(ctx))
	if _, err := in.Service.Status(ctx, "a"); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("once delivered, it did not expire: %v", err)
	}
}

func TestASlowReceiverDelaysNoOtherAndTwoServersSendOnce(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	slow := in.receive("alice", func(int) int { <-t.Context().Done(); return 500 })
	for i := range 100 {
		in.cancelWith("alice", fmt.Sprint("slow", i), slow.url)
	}
	receivers := map[string]*receiver{"alice": in.receive("alice", accept), "bob": in.receive("bob", accept)}
	for i := range 20 {
		for owner, r := range receivers {
			in.cancelWith(owner, fmt.Sprint(owner, i), r.url)
		}
	}
	in.serveWith(delivering)
	install(t, in.stores).serveWith(delivering)
	for i := range 20 {
		for owner, r := range receivers {
			if d := in.afterTries(fmt.Sprint(owner, i), 0, 1); d.State != schemas.DeliveryDelivered || len(r.got(d.ID)) != 1 {
				t.Errorf("%+v was sent %d times", d, len(r.got(d.ID)))
			}
		}
	}
	if d := in.afterTries("slow99", 0, 0); len(slow.got(d.ID)) > 0 {
		t.Error("the others came after the slow receiver's backlog")
	}
}

func TestWebhooksNeedAKey(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t), func(c *jobs.Config) { c.Keys = nil })
	_, _, err := in.Service.Submit(t.Context(), schemas.Task{Image: "app", Webhook: "https://hooks.invalid"}, "")
	if !errors.Is(err, jobs.ErrInvalid) || !strings.Contains(err.Error(), "--key-file") {
		t.Error(err)
	}
}

func TestAWebhookThatAGuestChoseIsPublicOnly(t *testing.T) {
	t.Parallel()
	in, ctx := install(t, jobstest.Start(t)), t.Context()
	spec := func(id, webhook string) ledger.Submission {
		return ledger.Submission{Spec: schemas.Task{ID: id, Image: "app", Webhook: webhook}.WithDefaults()}
	}
	parent, _, err := in.Backend.Ledger.Admit(ctx, spec("parent", "https://owners.invalid"))
	must(0, err)
	claim := must(in.Backend.Ledger.Claim(ctx, parent.Ticket(), ledger.Claimant{Token: "t", Lease: time.Hour, Memory: parent.Memory}))
	for _, id := range []string{"owners", "guests"} {
		_, _, err := claim.Spawn(ctx, spec(id, "https://"+id+".invalid"))
		must(in.Service.Cancel(ctx, must(id, err)))
		tries := must(in.Backend.Ledger.LeaseTries(ctx, nil))
		if m := must(in.Backend.Ledger.Message(ctx, tries[0])); m.PublicOnly != (id == "guests") {
			t.Errorf("%s: public only: %v", m.URL, m.PublicOnly)
		}
	}
}
