package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

type trafficInput struct {
	ID string `path:"id"`
}

func (s *server) addTrafficRoutes() {
	const about = "It is brought up to date at least every 15 seconds, and as an attempt ends."
	route(s, huma.Operation{
		OperationID: "getTaskTraffic", Method: http.MethodGet, Path: "/v1/tasks/{id}/traffic",
		Summary: "List the hosts that a task has contacted, and the secrets that they got", Description: about,
	}, func(ctx context.Context, c caller, in *trafficInput) (*reply[schemas.Traffic], error) {
		return answer(c.service.Traffic(ctx, in.ID))
	})
	route(s, huma.Operation{
		OperationID: "getSandboxTraffic", Method: http.MethodGet, Path: sandboxPath + "/traffic",
		Summary: "List the hosts that a sandbox has contacted, and the secrets that they got", Description: about,
	}, func(ctx context.Context, c caller, in *trafficInput) (*reply[schemas.Traffic], error) {
		return answer(c.service.SandboxTraffic(ctx, in.ID))
	})
}
