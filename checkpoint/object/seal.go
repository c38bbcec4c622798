package object

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

// Key is a secret that only the daemons have.
type Key []byte

// derive returns 32 bytes that serve one purpose, and tell nothing of the key.
func (k Key) derive(purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, k, nil, "rekindle "+purpose, 32)
	if err != nil {
		panic(err) // only a length of over 8 KiB is refused
	}
	return derived
}

// ID tells keys apart, and may be published.
func (k Key) ID() string { return hex.EncodeToString(k.derive("key id")[:4]) }

// Secret returns a key for one purpose that may be handed out. It is none of those that encrypt.
func (k Key) Secret(purpose string) []byte { return k.derive("shared secret for " + purpose) }

// Cipher is AES-256-GCM with random nonces, under a key that is derived for one purpose.
func (k Key) Cipher(purpose string) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.derive(purpose))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Sealed returns a store that encrypts with a key's [Key.Cipher]. An object opens only under its own name.
func Sealed(store Store, key Key, purpose string) (Store, error) {
	aead, err := key.Cipher(purpose)
	return sealed{store, aead}, err
}

type sealed struct {
	Store
	aead cipher.AEAD
}

func (s sealed) Put(ctx context.Context, name string, data []byte) error {
	return s.Store.Put(ctx, name, s.aead.Seal(nil, nil, data, []byte(name)))
}

func (s sealed) Get(ctx context.Context, name string) ([]byte, error) {
	data, err := s.Store.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	if data, err = s.aead.Open(nil, nil, data, []byte(name)); err != nil {
		return nil, Corrupt(name, errors.New("it does not decrypt"))
	}
	return data, nil
}
