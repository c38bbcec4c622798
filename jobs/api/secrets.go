package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

type setSecretInput struct {
	Payload unparsed
	Name    string `path:"name"`
	Owner   string `query:"owner" doc:"Whose it is: the token's owner, else default."`
}

func (s *server) addSecretRoutes() {
	const secretsPath, secretPath = "/v1/secrets", "/v1/secrets/{name}"
	route(s, huma.Operation{
		OperationID: "setSecret", Method: http.MethodPut, Path: secretPath, Summary: "Set a secret, or rotate it",
		Description: "A new one needs either `hosts` or `expose`. With neither, an existing one keeps its own, and gets the new value. " +
			"Requests of running tasks carry it within two seconds.",
		RequestBody: &huma.RequestBody{Required: true, Content: media{jsonType: {Schema: schemaOf[schemas.SecretSpec](s)}}},
	}, setSecret)
	route(s, huma.Operation{
		OperationID: "listSecrets", Method: http.MethodGet, Path: secretsPath, Summary: "List secrets, without their values",
	}, listSecrets)
	route(s, huma.Operation{OperationID: "getSecret", Method: http.MethodGet, Path: secretPath, Summary: "Get a secret, without its value"}, getSecret)
	route(s, huma.Operation{
		OperationID: "removeSecret", Method: http.MethodDelete, Path: secretPath, Summary: "Remove a secret",
		Description: "Requests that carry its placeholder then fail, and what lists it cannot start or wake.",
	}, removeSecret)
	route(s, huma.Operation{
		OperationID: "rekeySecrets", Method: http.MethodPost, Path: "/v1/rekey", Summary: "Encrypt all secrets under the server's key",
		Description: "It takes an administrator's token.",
	}, rekey)
}

func setSecret(ctx context.Context, c caller, in *setSecretInput) (*reply[schemas.Secret], error) {
	spec, err := ParseBody(in.Payload.w, in.Payload.r, schemas.MaxTaskBytes, schemas.ParseSecret)
	if err != nil {
		return nil, err
	}
	return answer(c.service.SetSecret(ctx, in.Owner, in.Name, spec))
}

func listSecrets(ctx context.Context, c caller, in *namesInput) (*reply[schemas.SecretPage], error) {
	return answer(c.service.Secrets(ctx, in.filter()))
}

func getSecret(ctx context.Context, c caller, in *nameInput) (*reply[schemas.Secret], error) {
	return answer(c.service.Secret(ctx, in.Owner, in.Name))
}

func removeSecret(ctx context.Context, c caller, in *nameInput) (*struct{}, error) {
	return nil, c.service.RemoveSecret(ctx, in.Owner, in.Name)
}

func rekey(ctx context.Context, c caller, _ *struct{}) (*reply[schemas.Rekeyed], error) {
	if c.owner != "" {
		return nil, Problemf(http.StatusForbidden, "changing the key takes an administrator's token")
	}
	return answer(c.service.Rekey(ctx))
}
