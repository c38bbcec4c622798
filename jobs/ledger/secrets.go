package ledger

import (
	"context"
	"fmt"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

const secretPrefix = "secret:"

func secretKey(owner, name string) string { return secretPrefix + owner + ":" + name }

// SealedSecret is a secret as it is stored. The ledger never has its value in the clear.
type SealedSecret struct {
	Hosts   []string `json:"hosts,omitempty"`
	Headers []string `json:"headers,omitempty"`
	Expose  bool     `json:"expose,omitempty"`
	KeyID   string   `json:"key_id"`
	Value   []byte   `json:"value"`
}

// Secret is a secret as users see it.
func (r *Record) Secret() schemas.Secret {
	return schemas.Secret{
		Name: strings.TrimPrefix(r.ID, secretKey(r.Owner, "")), Owner: r.Owner, UpdatedAt: r.CreatedAt,
		Hosts: r.Sealed.Hosts, Headers: r.Sealed.Headers, Expose: r.Sealed.Expose, KeyID: r.Sealed.KeyID,
	}
}

// NoSecret is the ErrNotFound of a secret.
func NoSecret(owner, name string) error {
	return missing(fmt.Sprintf("owner %s has no secret named %s; `rekindle secret ls` lists them", owner, name))
}

// Secrets reads those of an owner's secrets that exist, by name.
func (l *Ledger) Secrets(ctx context.Context, owner string, names ...string) (map[string]*Record, error) {
	ids, byName := make([]string, len(names)), map[string]*Record{}
	for i, name := range names {
		ids[i] = secretKey(owner, name)
	}
	records, err := l.Records(ctx, ids...)
	for _, r := range records {
		byName[r.Secret().Name] = r
	}
	return byName, err
}

// SetSecret stores what seal returns. That is given the secret which it replaces, or nil.
func (l *Ledger) SetSecret(ctx context.Context, owner, name string, seal func(old *SealedSecret) (*SealedSecret, error)) (*Entry, error) {
	if err := l.requireFormat(ctx, "stored secrets"); err != nil {
		return nil, err
	}
	return l.update(ctx, secretKey(owner, name), nil, func(tx *txn) error {
		sealed, err := seal(tx.Sealed)
		if err == nil {
			tx.replace(Record{ID: secretKey(owner, name), Owner: owner, Sealed: sealed})
			tx.adds += 2 * len(sealed.Value)
		}
		return err
	})
}

// Reseal puts the same secret, under another key, in the place of one that was read.
func (l *Ledger) Reseal(ctx context.Context, seen *Record, sealed *SealedSecret) error {
	_, err := l.updateIncarnation(ctx, seen, func(tx *txn) error {
		tx.Sealed = sealed
		return nil
	})
	return err
}

// RemoveSecret deletes a secret.
func (l *Ledger) RemoveSecret(ctx context.Context, owner, name string) error {
	return l.removeNamed(ctx, secretKey(owner, name), NoSecret(owner, name))
}
