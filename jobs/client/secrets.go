package client

import (
	"context"
	"net/http"

	"github.com/rekindle-vm/rekindle/schemas"
)

// In these methods, an empty owner is the token's, or the default.

// SetSecret makes a secret, or replaces it. With only a value, it rotates one that exists.
func (c *Client) SetSecret(ctx context.Context, owner, name string, spec schemas.SecretSpec) (secret schemas.Secret, err error) {
	if err = spec.Validate(); err == nil {
		err = c.callSecret(ctx, owner, name, request{method: http.MethodPut, body: spec}, &secret)
	}
	return secret, err
}

// Secret returns all of a secret but its value.
func (c *Client) Secret(ctx context.Context, owner, name string) (secret schemas.Secret, err error) {
	err = c.callSecret(ctx, owner, name, request{}, &secret)
	return secret, err
}

// Secrets returns one page of secrets, the last to be set first. They have no state and no tags.
func (c *Client) Secrets(ctx context.Context, filter Filter) (page schemas.SecretPage, err error) {
	err = c.call(ctx, request{path: "/v1/secrets", query: filter.query()}, &page)
	return page, err
}

// RemoveSecret deletes a secret. Requests that carry its placeholder then fail.
func (c *Client) RemoveSecret(ctx context.Context, owner, name string) error {
	return c.callSecret(ctx, owner, name, request{method: http.MethodDelete, once: true}, nil)
}

// Rekey has every secret encrypted under the server's key. It takes an administrator's token.
func (c *Client) Rekey(ctx context.Context) (done schemas.Rekeyed, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: "/v1/rekey"}, &done)
	return done, err
}

func (c *Client) callSecret(ctx context.Context, owner, name string, req request, out any) error {
	if err := schemas.ValidateSecretName(name); err != nil {
		return err
	}
	req.path, req.query = "/v1/secrets/"+name, Filter{Owner: owner}.query()
	return c.call(ctx, req, out)
}
