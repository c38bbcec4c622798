// The list of schedules.

import { address } from "./address.js";
import { parse, request, send } from "./api.js";
import { ask, choice, field, jsonField, nameField, ownerField, pair } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { aside, badge, button, ownerChip, taskLink, when } from "./widgets.js";

const pathOf = ({ id, owner = "" }, action = "") => `v1/schedules/${encodeURIComponent(id)}${action}?${new URLSearchParams({ owner })}`;

const overlaps = { skip: "Skip this time", queue: "Queue one task behind it", allow: "Start another" };
const example = { task: { image: "alpine", command: "date" } };

const specFields = ({ cron, timezone, overlap, task }) => [
  pair(
    field("Cron", { name: "cron", value: cron, required: true, placeholder: "30 6 * * MON-FRI, or @daily" }),
    field("Time zone", { name: "timezone", value: timezone, placeholder: "UTC" })),
  choice("While an earlier task has not ended", "overlap", overlaps, overlap),
  jsonField("Task, as JSON", { name: "task", rows: 8, required: true }, JSON.stringify(task, null, 2)),
];

export function schedulesPage(page) {
  const set = ({ id, owner, task = "{}", ...spec }) => send("PUT", pathOf({ id, owner }), { ...spec, task: parse(task) }).then(refresh);
  const create = () => ask({
    title: "New schedule", confirm: "Set the schedule", act: set,
    text: "Each due time submits the task. This replaces any schedule of that id.",
    fields: [
      pair(nameField("Id", "id"), ownerField(page.query)),
      specFields(example),
    ],
  });

  function actions(schedule) {
    const { id, owner, paused } = schedule;
    const action = (verb, dialog) =>
      button(verb, () => ask({ title: `${verb} ${owner}'s schedule ${id}`, confirm: `${verb} the schedule`, ...dialog }), "quiet");
    const post = (verb) => send("POST", pathOf(schedule, `/${verb}`));
    return h("div", { class: "actions" },
      action("Run", { text: "This submits its task once, now.", act: () => post("run").then((task) => page.go("tasks", task.id)) }),
      paused
        ? action("Resume", { text: "The times that passed during the pause make no task.", act: () => post("resume").then(refresh) })
        : action("Pause", { text: "It makes no task until you resume it.", act: () => post("pause").then(refresh) }),
      action("Edit", {
        text: "The tasks that it has made stay as they are.", confirm: "Save", fields: specFields(schedule), act: (spec) => set({ ...spec, id, owner }),
      }),
      action("Delete", {
        text: "The tasks that it has made stay.", danger: true, act: () => request(pathOf(schedule), { method: "DELETE" }).then(refresh),
      }));
  }

  const refresh = listing(page, {
    kind: "schedules",
    title: "Schedules",
    actions: button("New schedule", create, "primary"),
    hint: "rekindle schedule set digest task.json --cron @daily",
    keyOf: (schedule) => `${schedule.owner}/${schedule.id}`,
    columns: {
      Schedule: ({ id, owner, task }) => [
        h("a", { class: "row", title: "See its tasks", href: address(["tasks"], { tag: `schedule=${id}`, owner }) }, id),
        aside(format.image(task.image)),
      ],
      Owner: ({ owner }) => ownerChip("schedules", owner),
      When: ({ cron, timezone }) => [h("code", {}, cron), aside(timezone)],
      Next: ({ paused, next_at: next }) => (paused ? badge("paused") : when(next, "until")),
      "Last task": ({ last_task: last, message }) => [last && taskLink(last), aside(message)],
      "": actions,
    },
  });
}
