package jobs

import (
	"cmp"
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// In these methods, an empty owner is the service's, or the default.

// SetSecret makes a secret, or replaces it. Where it may go cannot be changed without
// giving a value, so a token is no way to learn the one that is stored.
func (s *Service) SetSecret(ctx context.Context, owner, name string, spec schemas.SecretSpec) (schemas.Secret, error) {
	owner, err := s.validOwner(owner)
	if err = cmp.Or(err, schemas.ValidateSecretName(name), spec.Validate()); err != nil {
		return schemas.Secret{}, classify(err)
	}
	stored, err := s.backend.Ledger.SetSecret(ctx, owner, name, func(old *ledger.SealedSecret) (*ledger.SealedSecret, error) {
		whole := spec
		switch rotates := len(spec.Hosts) == 0 && !spec.Expose; {
		case rotates && old == nil:
			return nil, errorf(ErrInvalid, "hosts: a new secret needs the hosts that may get its value, or else expose, which gives it to the guest")
		case rotates:
			whole.Hosts, whole.Headers, whole.Expose = old.Hosts, old.Headers, old.Expose
		case len(spec.Headers) == 0 && !spec.Expose:
			whole.Headers = schemas.DefaultSecretHeaders
		}
		if err := whole.Validate(); err != nil {
			return nil, err
		}
		return s.backend.keys.seal(owner, name, whole)
	})
	if err != nil {
		return schemas.Secret{}, classify(err)
	}
	return stored.Secret(), nil
}

// Secret returns all of a secret but its value.
func (s *Service) Secret(ctx context.Context, owner, name string) (schemas.Secret, error) {
	owner, err := s.validOwner(owner)
	if err = cmp.Or(err, schemas.ValidateSecretName(name)); err != nil {
		return schemas.Secret{}, classify(err)
	}
	found, err := s.backend.Ledger.Secrets(ctx, owner, name)
	if found[name] == nil {
		return schemas.Secret{}, classify(cmp.Or(err, ledger.NoSecret(owner, name)))
	}
	return found[name].Secret(), nil
}

// Secrets returns a page of secrets, the last to be set first.
func (s *Service) Secrets(ctx context.Context, f Filter) (schemas.SecretPage, error) {
	f.Kind = ledger.Secrets
	found, next, err := s.list(ctx, f)
	page := schemas.SecretPage{Secrets: make([]schemas.Secret, len(found)), Next: next}
	for i, secret := range found {
		page.Secrets[i] = secret.Secret()
	}
	return page, err
}

// RemoveSecret deletes a secret.
func (s *Service) RemoveSecret(ctx context.Context, owner, name string) error {
	owner, err := s.validOwner(owner)
	if err = cmp.Or(err, schemas.ValidateSecretName(name)); err == nil {
		err = s.backend.Ledger.RemoveSecret(ctx, owner, name)
	}
	return classify(err)
}

// Rekey encrypts each of the service's secrets under the server's key, unless it is already.
func (s *Service) Rekey(ctx context.Context) (schemas.Rekeyed, error) {
	const maxListed = 100
	keys := s.backend.keys
	if len(keys) == 0 {
		return schemas.Rekeyed{}, errNoKey
	}
	done := schemas.Rekeyed{KeyID: keys[0].ID()}
	// Oldest first, so that one which is set meanwhile, by a server with the old key, is met again.
	for f := (Filter{Kind: ledger.Secrets, OldestFirst: true, Where: func(e *ledger.Entry) bool { return e.Sealed.KeyID != done.KeyID }}); ; {
		found, next, err := s.list(ctx, f)
		for _, stored := range found {
			if spec, unreadable := keys.open(&stored.Record); unreadable == nil {
				err = cmp.Or(err, s.backend.reseal(ctx, stored, spec))
				done.Changed++
			} else if len(done.Unreadable) < maxListed {
				done.Unreadable = append(done.Unreadable, stored.Owner+"/"+stored.Secret().Name)
			}
		}
		if f.Cursor = next; err != nil || next == "" {
			return done, classify(err)
		}
	}
}

func (b *Backend) reseal(ctx context.Context, stored *ledger.Entry, spec schemas.SecretSpec) error {
	sealed, err := b.keys.seal(stored.Owner, stored.Secret().Name, spec)
	if err == nil {
		err = b.Ledger.Reseal(ctx, &stored.Record, sealed)
	}
	if errors.Is(err, ErrNotFound) { // it was set again, or removed
		return nil
	}
	return err
}

// OpenSecrets is for runners. It returns those of an owner's secrets that are stored, with their values.
// One that cannot be decrypted is an ErrConflict.
func (b *Backend) OpenSecrets(ctx context.Context, owner string, names []string) (map[string]schemas.SecretSpec, error) {
	opened := map[string]schemas.SecretSpec{}
	if len(names) == 0 {
		return opened, nil
	}
	found, failure := b.Ledger.Secrets(ctx, owner, names...)
	for name, stored := range found {
		if spec, err := b.keys.open(stored); err == nil {
			opened[name] = spec
		} else {
			failure = err
		}
	}
	return opened, failure
}
