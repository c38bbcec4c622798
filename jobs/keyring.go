package jobs

import (
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const secretsPurpose = "secrets"

// keyring seals with its first key, and opens with any.
type keyring []object.Key

var errNoKey = errorf(ErrConflict, "the server has no key to encrypt secrets with: give every server and runner the same --key-file")

// binding is authenticated with the value, so whoever can write to Redis cannot send that elsewhere.
func binding(owner, name string, s *ledger.SealedSecret) []byte {
	return fmt.Appendf(nil, "%q %q %q %q %t", owner, name, s.Hosts, s.Headers, s.Expose)
}

func (k keyring) seal(owner, name string, spec schemas.SecretSpec) (*ledger.SealedSecret, error) {
	if len(k) == 0 {
		return nil, errNoKey
	}
	cipher, err := k[0].Cipher(secretsPurpose)
	if err != nil {
		return nil, err
	}
	sealed := &ledger.SealedSecret{Hosts: spec.Hosts, Headers: spec.Headers, Expose: spec.Expose, KeyID: k[0].ID()}
	sealed.Value = cipher.Seal(nil, nil, []byte(spec.Value), binding(owner, name, sealed))
	return sealed, nil
}

func (k keyring) open(r *ledger.Record) (schemas.SecretSpec, error) {
	s := r.Secret()
	i := slices.IndexFunc(k, func(key object.Key) bool { return key.ID() == s.KeyID })
	if i < 0 {
		return schemas.SecretSpec{}, errorf(ErrConflict,
			"secret %s is encrypted under key %s, which this host lacks: give every server and runner the same --key-file, or set the secret again", s.Name, s.KeyID)
	}
	cipher, err := k[i].Cipher(secretsPurpose)
	if err != nil {
		return schemas.SecretSpec{}, err
	}
	value, err := cipher.Open(nil, nil, r.Sealed.Value, binding(s.Owner, s.Name, r.Sealed))
	if err != nil {
		return schemas.SecretSpec{}, errorf(ErrConflict, "secret %s has been altered in Redis, and does not decrypt: set it again", s.Name)
	}
	return schemas.SecretSpec{Value: string(value), Hosts: s.Hosts, Headers: s.Headers, Expose: s.Expose}, nil
}
