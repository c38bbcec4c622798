package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
)

type historyInput struct {
	ID     string `path:"id"`
	Cursor uint64 `query:"cursor" doc:"The previous answer's cursor."`
}

func (s *server) addHistoryRoutes() {
	route(s, huma.Operation{
		OperationID: "getHistory", Method: http.MethodGet, Path: "/v1/tasks/{id}/history", Summary: "Get a task's events so far, without waiting",
		Description: "This is for a caller that polls, since it cannot hold a connection open. A page holds up to 1,000 events. They may lag " +
			"behind the status, so ask the status whether the task has ended.",
	}, func(ctx context.Context, c caller, in *historyInput) (*reply[jobs.History], error) {
		return answer(c.service.History(ctx, in.ID, in.Cursor))
	})
}
