// The list of tasks.

import { address } from "./address.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { aside, progress, stateBadge, tags, tone, when } from "./widgets.js";

const mostDots = 8;

function attempts(task) {
  if (task.attempts.length === 0) return null;
  const shown = task.attempts.slice(-mostDots);
  const label = shown.map(format.outcome).join(", ");
  return h("span", { class: "dots", role: "img", title: label, "aria-label": label },
    task.attempts.length > mostDots && `+${task.attempts.length - mostDots}`,
    shown.map((attempt) => h("i", { class: tone(attempt.outcome) })));
}

export const taskColumns = {
  Task: (task) => [h("a", { class: "row", href: address(["tasks", task.id]) }, task.id), aside(format.image(task.spec.image))],
  State: (task) => stateBadge(task),
  Progress: (task) => [progress(task), aside(task.message || task.progress?.message)],
  Attempts: attempts,
  Tags: (task) => tags("tasks", task.spec.tags),
  Created: (task) => when(task.created_at),
  Elapsed: (task) => format.duration(format.endOf(task) - Date.parse(task.created_at)),
};

export function tasksPage(page) {
  listing(page, {
    kind: "tasks",
    title: "Tasks",
    states: ["queued", "running", "retrying", "waiting", "succeeded", "failed", "cancelled"],
    filters: ["tag", "parent"],
    hint: "rekindle run alpine echo hello",
    columns: taskColumns,
  });
}
