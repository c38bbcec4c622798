package api

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	healthPath = "/healthz"
	readyPath  = "/readyz"

	// readyTimeout lets a probe get an answer from a server whose stores hang.
	readyTimeout = 5 * time.Second
)

type runnerList struct {
	Runners []schemas.Runner `json:"runners"`
}

type health struct {
	Status string `json:"status" enum:"ok"`
}

func (s *server) addOperatorRoutes() {
	noToken := []map[string][]string{{}}
	route(s, huma.Operation{
		OperationID: "listRunners", Method: http.MethodGet, Path: "/v1/runners", Summary: "List the live runners and their room",
	}, listRunners)
	route(s, huma.Operation{
		OperationID: "whoami", Method: http.MethodGet, Path: "/v1/whoami", Summary: "Say whose token the caller has",
	}, s.whoami)
	route(s, huma.Operation{
		OperationID: "getHealth", Method: http.MethodGet, Path: healthPath, Summary: "Check that the server is up", Security: noToken,
	}, getHealth)
	route(s, huma.Operation{
		OperationID: "getReadiness", Method: http.MethodGet, Path: readyPath, Summary: "Check that the server can take tasks", Security: noToken,
		Description: "It is 200 when NATS and Redis answer and, under `rekindle dev`, a task can run. Otherwise it is 503 with the cause.",
	}, s.getReadiness)
	route(s, huma.Operation{
		OperationID: "getMetrics", Method: http.MethodGet, Path: "/metrics", Summary: "Read the metrics, in Prometheus's format",
		Responses: responses{"200": {Content: media{"text/plain": {Schema: text()}}}},
	}, getMetrics)
}

func getMetrics(_ context.Context, c caller, _ *struct{}) (*huma.StreamResponse, error) {
	return raw(c.service.Metrics().ServeHTTP), nil
}

func listRunners(ctx context.Context, c caller, _ *struct{}) (*reply[runnerList], error) {
	runners, err := c.service.Runners(ctx)
	return answer(runnerList{Runners: orEmpty(runners)}, err)
}

func (s *server) whoami(_ context.Context, c caller, _ *struct{}) (*reply[schemas.Identity], error) {
	return answer(schemas.Identity{Owner: c.owner, Admin: c.owner == "", Token: s.Tokens != nil}, nil)
}

func getHealth(context.Context, caller, *struct{}) (*reply[health], error) {
	return answer(health{Status: "ok"}, nil)
}

func (s *server) getReadiness(ctx context.Context, _ caller, _ *struct{}) (*reply[health], error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	err := s.everyone.Ready(ctx)
	if err == nil && s.Ready != nil {
		err = s.Ready(ctx)
	}
	if err != nil {
		return nil, Problemf(http.StatusServiceUnavailable, "not ready: %v", err)
	}
	return answer(health{Status: "ok"}, nil)
}
