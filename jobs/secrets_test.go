package jobs_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

var boundSecret = schemas.SecretSpec{Value: "sk-0123456789", Hosts: []string{"api.example"}}

func (p *publisher) withKeys(keys ...object.Key) *jobs.Backend {
	cfg := p.stores.Config(p.t)
	cfg.Keys = keys
	return jobstest.Connect(p.t, cfg)
}

func TestASecretIsItsOwnersAlone(t *testing.T) {
	p := unservedPublisher(t)
	ctx, bob := t.Context(), p.service.ForOwner("bob")
	must(p.service.SetSecret(ctx, "alice", "KEY", boundSecret))
	_, err := bob.Secret(ctx, "", "KEY")
	if !errors.Is(err, jobs.ErrNotFound) || !errors.Is(bob.RemoveSecret(ctx, "", "KEY"), jobs.ErrNotFound) ||
		len(must(bob.Secrets(ctx, jobs.Filter{})).Secrets)+len(must(p.backend.OpenSecrets(ctx, "bob", []string{"KEY"}))) > 0 {
		t.Errorf("bob finds it: %v", err)
	}
	if _, err := p.service.Status(ctx, "secret:alice:KEY"); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("it is read as a task: %v", err)
	}
}

func TestWritingToRedisSendsNoValueElsewhere(t *testing.T) {
	p := unservedPublisher(t)
	const key = "rekindle:task:secret:default:KEY"
	ctx, redis := t.Context(), jobstest.Client(p.stores.Redis)
	must(p.service.SetSecret(ctx, "", "KEY", boundSecret))
	stored := must(redis.HGet(ctx, key, "record").Result())
	must(redis.HSet(ctx, key, "record", strings.Replace(stored, "api.example", "evil.example", 1)).Result())
	if got, err := p.backend.OpenSecrets(ctx, "default", []string{"KEY"}); len(got) > 0 || !strings.Contains(fmt.Sprint(err), "has been altered") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheKeyCanBeRotated(t *testing.T) {
	p := unservedPublisher(t)
	const secrets = 120 // more than a page
	ctx, newKey := t.Context(), object.Key("another key of thirty-two bytes..")
	for i := range secrets {
		must(p.service.SetSecret(ctx, fmt.Sprint("owner", i), "KEY", boundSecret))
	}
	onlyNew := p.withKeys(newKey)
	if done := must(jobs.NewService(onlyNew).Rekey(ctx)); done.Changed != 0 || done.Unreadable[0] != "owner0/KEY" {
		t.Errorf("without the old key: %+v", done)
	}
	if done := must(jobs.NewService(p.withKeys(newKey, jobstest.Key)).Rekey(ctx)); done.Changed != secrets || done.Unreadable != nil {
		t.Errorf("with both: %+v", done)
	}
	if got := must(onlyNew.OpenSecrets(ctx, "owner119", []string{"KEY"})); got["KEY"].Value != boundSecret.Value {
		t.Errorf("got %v", got)
	}
	if _, err := p.backend.OpenSecrets(ctx, "owner0", []string{"KEY"}); !strings.Contains(fmt.Sprint(err), "which this host lacks") {
		t.Errorf("with the old key: %v", err)
	}
	if _, err := jobs.NewService(p.withKeys()).SetSecret(ctx, "", "KEY", boundSecret); !strings.Contains(fmt.Sprint(err), "--key-file") {
		t.Errorf("with no key: %v", err)
	}
}
