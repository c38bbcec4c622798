package client

import (
	"context"

	"github.com/rekindle-vm/rekindle/schemas"
)

// WebhookSecret returns the secret that signs an owner's webhooks. An empty owner is the token's, or the default.
func (c *Client) WebhookSecret(ctx context.Context, owner string) (secret schemas.WebhookSecret, err error) {
	err = c.call(ctx, request{path: "/v1/webhook-secret", query: Filter{Owner: owner}.query()}, &secret)
	return secret, err
}
