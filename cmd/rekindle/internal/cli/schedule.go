package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// ScheduleCommand returns `rekindle schedule`, with the commands below it.
func ScheduleCommand() *cobra.Command {
	return withCommands(&cobra.Command{
		Use:   "schedule",
		Short: "Submit a task at regular times",
		Long:  "A schedule submits its task at each due time, with the tag schedule=ID.",
		Example: `  rekindle schedule set digest task.yaml --cron '30 6 * * MON-FRI' --timezone Europe/Berlin
  rekindle ls --tag schedule=digest`,
	}, scheduleSetCommand(), scheduleLsCommand(),
		scheduleAction("pause", "Keep schedules from making tasks", func(ctx context.Context, s session, owner, id string) (string, error) {
			_, err := s.PauseSchedule(ctx, owner, id)
			return id, err
		}),
		scheduleAction("resume", "Resume schedules from their next due time", func(ctx context.Context, s session, owner, id string) (string, error) {
			_, err := s.ResumeSchedule(ctx, owner, id)
			return id, err
		}),
		scheduleAction("run", "Submit each schedule's task now, and print its id", func(ctx context.Context, s session, owner, id string) (string, error) {
			status, err := s.RunSchedule(ctx, owner, id)
			return status.ID, err
		}),
		scheduleAction("rm", "Remove schedules; their tasks stay", func(ctx context.Context, s session, owner, id string) (string, error) {
			return id, s.RemoveSchedule(ctx, owner, id)
		}))
}

func scheduleSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set ID FILE",
		Short: "Make a schedule, or change it",
		Long: `Make a schedule, or change it. With --cron, FILE holds one task. Without, it holds the
whole schedule: cron, timezone, overlap and task. - is stdin. Local files are uploaded now.`,
		Example: `  rekindle schedule set digest task.yaml --cron @daily
  echo '{"cron": "@every 10m", "task": {"image": "alpine", "command": "date"}}' | rekindle schedule set clock -`,
		Args: argCount(2, 2, "an id and a file, or - for stdin"),
	}
	var asJSON bool
	flags, owner := cmd.Flags(), addOwnerFlag(cmd)
	cron := flags.String("cron", "", "when it is due, as a cron `EXPRESSION`, @daily or the like, or @every DURATION")
	timezone := flags.String("timezone", "", withDefault("the `ZONE` of those times, such as Europe/Berlin", "UTC"))
	overlap := flags.String("overlap", "", withDefault("the `RULE` while an earlier task has not ended: skip, queue or allow", "skip"))
	addJSONFlag(cmd, &asJSON, "the schedule")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		spec, err := s.readSchedule(ctx, args[1], *cron)
		if err != nil {
			return err
		}
		spec.Timezone, spec.Overlap = cmp.Or(*timezone, spec.Timezone), cmp.Or(schemas.Overlap(*overlap), spec.Overlap)
		schedule, err := s.SetSchedule(ctx, *owner, args[0], spec)
		switch {
		case err != nil:
			return err
		case asJSON:
			return s.printJSON(schedule)
		}
		return s.printLine(schedule.ID)
	})
}

func (c *console) readSchedule(ctx context.Context, name, cron string) (spec schemas.ScheduleSpec, _ error) {
	if cron != "" {
		tasks, err := c.readTasks(ctx, name)
		if err != nil {
			return spec, err
		} else if len(tasks) > 1 {
			return spec, fmt.Errorf("%s holds %d tasks, and a schedule has one", sourceName(name), len(tasks))
		}
		return schemas.ScheduleSpec{Cron: cron, Task: tasks[0]}, nil
	}
	data, err := c.read(ctx, name, maxTaskFile)
	if err != nil {
		return spec, err
	}
	if spec, err = schemas.ParseSchedule(data); err != nil {
		if _, notTask := schemas.ParseTasks(data); notTask == nil {
			return spec, fmt.Errorf("%s holds a task: say when it is due with --cron", sourceName(name))
		}
		return spec, fmt.Errorf("%s: %w", sourceName(name), err)
	}
	if dir, ok := folderOf(name); ok {
		resolvePaths(&spec.Task, dir)
	}
	return spec, nil
}

func scheduleLsCommand() *cobra.Command {
	return listing[schemas.Schedule]{
		plural: "schedules", header: []string{"ID", "OWNER", "CRON", "TIMEZONE", "NEXT", "LAST TASK", "MESSAGE"},
		row: func(s schemas.Schedule) []string {
			next := s.NextAt.Local().Format(time.DateTime + " MST")
			if s.Paused {
				next = "paused"
			}
			return []string{s.ID, s.Owner, s.Cron, s.Timezone, next, cmp.Or(s.LastTask, "-"), shorten(s.Message, maxFieldWidth)}
		},
		fetch: func(ctx context.Context, s session, filter client.Filter) ([]schemas.Schedule, string, error) {
			page, err := s.Schedules(ctx, filter)
			return page.Schedules, page.Next, err
		},
	}.command(&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List schedules, newest first", Args: argCount(0, 0, "no arguments")})
}

// scheduleAction is a command that acts on each of some schedules, and prints what act returns.
func scheduleAction(name, short string, act func(ctx context.Context, s session, owner, id string) (string, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " ID...", Short: short, ValidArgsFunction: cobra.NoFileCompletions,
		Args: argCount(1, unlimited, "one or more ids; `rekindle schedule ls` lists them"),
	}
	owner := addOwnerFlag(cmd)
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			line, err := act(ctx, s, *owner, id)
			if err != nil {
				return err
			}
			return s.printLine(line)
		})
	})
}
