package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

type webhookSecretInput struct {
	Owner string `query:"owner" doc:"Whose it is: the token's owner, else default."`
}

func (s *server) addWebhookRoutes() {
	route(s, huma.Operation{
		OperationID: "getWebhookSecret", Method: http.MethodGet, Path: "/v1/webhook-secret", Summary: "Get the secret that signs an owner's webhooks",
		Description: "It changes only with the server's key.",
	}, getWebhookSecret)
}

func getWebhookSecret(_ context.Context, c caller, in *webhookSecretInput) (*reply[schemas.WebhookSecret], error) {
	return answer(c.service.WebhookSecret(in.Owner))
}
