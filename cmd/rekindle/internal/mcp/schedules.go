package mcp

import (
	"context"
	"encoding/json"
	"errors"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type scheduleTools struct{ client *client.Client }

func (t scheduleTools) addTo(server *sdk.Server) {
	addDocument[setScheduleArgs](server, &sdk.Tool{Name: "set_schedule", Annotations: destructive,
		Description: "Submit a task at regular times, until the schedule is paused or deleted. It wholly replaces any schedule of that id. Find its tasks with list_tasks."}, t.set)
	add(server, &sdk.Tool{Name: "list_schedules", Annotations: readOnly,
		Description: "List schedules, newest first, with each one's next time and last task."}, t.list)
	add(server, &sdk.Tool{Name: "control_schedule", Annotations: destructive,
		Description: "Pause or resume a schedule, run its task once now, or delete it. The tasks that it has made go on."}, t.control)
}

type scheduleArgs struct {
	Schedule string `json:"schedule" jsonschema:"The schedule's id: up to 64 letters, digits, - and _."`
}

type setScheduleArgs struct {
	scheduleArgs
	Cron     string   `json:"cron" jsonschema:"Minute, hour, day, month and weekday, as in 30 6 * * MON-FRI; or @hourly, @daily, @weekly, @monthly or an interval such as @every 90m."`
	Timezone string   `json:"timezone,omitempty" jsonschema:"A zone such as Europe/Berlin. Default UTC."`
	Overlap  string   `json:"overlap,omitempty" jsonschema:"What a due time does while an earlier task has not ended: skip (the default), queue or allow."`
	Task     specArgs `json:"task" jsonschema:"The task, as for submit_task."`
}

func (t scheduleTools) set(ctx context.Context, document []byte) (string, error) {
	var args scheduleArgs
	var fields map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(document, &args), json.Unmarshal(document, &fields)); err != nil {
		return "", err
	}
	delete(fields, "schedule") // the rest is the spec
	document, err := json.Marshal(fields)
	if err != nil {
		return "", err
	}
	spec, err := schemas.ParseSchedule(document)
	if err != nil {
		return "", err
	}
	if err := checkFiles(ctx, t.client, spec.Task); err != nil {
		return "", err
	}
	schedule, err := t.client.SetSchedule(ctx, "", args.Schedule, spec)
	return describeSchedule(schedule), err
}

type listSchedulesArgs struct {
	Cursor string `json:"cursor,omitempty" jsonschema:"The cursor that an earlier call ended with, to see older schedules."`
}

func (t scheduleTools) list(ctx context.Context, args listSchedulesArgs) (string, error) {
	found, err := t.client.Schedules(ctx, client.Filter{Cursor: args.Cursor})
	if err != nil {
		return "", err
	}
	var lines []string
	for _, schedule := range found.Schedules {
		lines = append(lines, describeSchedule(schedule))
	}
	return describePage(lines, found.Next, "[no schedules]"), nil
}

type controlArgs struct {
	scheduleArgs
	Action string `json:"action" jsonschema:"pause, resume, run or delete."`
}

func (t scheduleTools) control(ctx context.Context, args controlArgs) (_ string, err error) {
	var schedule schemas.Schedule
	switch args.Action {
	case "pause":
		schedule, err = t.client.PauseSchedule(ctx, "", args.Schedule)
	case "resume":
		schedule, err = t.client.ResumeSchedule(ctx, "", args.Schedule)
	case "run":
		return describeStatus(t.client.RunSchedule(ctx, "", args.Schedule))
	case "delete":
		return "deleted " + args.Schedule, t.client.RemoveSchedule(ctx, "", args.Schedule)
	default:
		err = errors.New("action must be pause, resume, run or delete")
	}
	return describeSchedule(schedule), err
}
