package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

type scheduleInput struct {
	ID    string `path:"id"`
	Owner string `query:"owner" doc:"Whose it is: the token's owner, else default."`
}

type setScheduleInput struct {
	Payload unparsed
	ID      string `path:"id"`
	Owner   string `query:"owner" doc:"Whose it is: its task's owner, else the token's, else default."`
}

func (s *server) addScheduleRoutes() {
	const schedulesPath, schedulePath = "/v1/schedules", "/v1/schedules/{id}"
	route(s, huma.Operation{
		OperationID: "setSchedule", Method: http.MethodPut, Path: schedulePath, Summary: "Make a schedule, or change it",
		Description: "Each due time submits its task, with the tag `schedule=ID`. The same spec again changes nothing, and a paused schedule stays paused.",
		RequestBody: document[schemas.ScheduleSpec](s),
	}, setSchedule)
	route(s, huma.Operation{OperationID: "listSchedules", Method: http.MethodGet, Path: schedulesPath, Summary: "List schedules"}, listSchedules)
	route(s, huma.Operation{OperationID: "getSchedule", Method: http.MethodGet, Path: schedulePath, Summary: "Get a schedule"}, getSchedule)
	route(s, huma.Operation{
		OperationID: "pauseSchedule", Method: http.MethodPost, Path: schedulePath + "/pause", Summary: "Pause a schedule",
	}, pauseSchedule(true))
	route(s, huma.Operation{
		OperationID: "resumeSchedule", Method: http.MethodPost, Path: schedulePath + "/resume", Summary: "Resume a schedule",
		Description: "The times that passed while it was paused make no task.",
	}, pauseSchedule(false))
	route(s, huma.Operation{
		OperationID: "runSchedule", Method: http.MethodPost, Path: schedulePath + "/run", Summary: "Submit a schedule's task now",
		Description:   "It may be paused. If its rule for overlap forbids another task, the answer is a 409.",
		DefaultStatus: http.StatusCreated,
	}, runSchedule)
	route(s, huma.Operation{
		OperationID: "removeSchedule", Method: http.MethodDelete, Path: schedulePath, Summary: "Remove a schedule",
		Description: "The tasks that it has made stay.",
	}, removeSchedule)
}

func setSchedule(ctx context.Context, c caller, in *setScheduleInput) (*reply[schemas.Schedule], error) {
	spec, err := ParseBody(in.Payload.w, in.Payload.r, maxSubmission, schemas.ParseSchedule)
	if err = cmp.Or(err, c.mayName(spec.Task.Owner)); err != nil {
		return nil, err
	}
	return answer(c.service.SetSchedule(ctx, in.Owner, in.ID, spec))
}

func listSchedules(ctx context.Context, c caller, in *namesInput) (*reply[schemas.SchedulePage], error) {
	return answer(c.service.Schedules(ctx, in.filter()))
}

func getSchedule(ctx context.Context, c caller, in *scheduleInput) (*reply[schemas.Schedule], error) {
	return answer(c.service.Schedule(ctx, in.Owner, in.ID))
}

func pauseSchedule(paused bool) func(context.Context, caller, *scheduleInput) (*reply[schemas.Schedule], error) {
	return func(ctx context.Context, c caller, in *scheduleInput) (*reply[schemas.Schedule], error) {
		return answer(c.service.PauseSchedule(ctx, in.Owner, in.ID, paused))
	}
}

func runSchedule(ctx context.Context, c caller, in *scheduleInput) (*reply[schemas.Status], error) {
	return answer(c.service.RunSchedule(ctx, in.Owner, in.ID))
}

func removeSchedule(ctx context.Context, c caller, in *scheduleInput) (*struct{}, error) {
	return nil, c.service.RemoveSchedule(ctx, in.Owner, in.ID)
}
