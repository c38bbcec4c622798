// What ties a task to others: its parent and children, its waits and signals, and its webhook.

import { address } from "./address.js";
import { request } from "./api.js";
import { ask, jsonField, nameField } from "./dialog.js";
import { h } from "./dom.js";
import { taskColumns } from "./tasks.js";
import { aside, badge, button, card, table, taskLink, when } from "./widgets.js";

const mostTasks = 20;

const taskLinks = (ids) => [ids.slice(0, mostTasks).map(taskLink), ids.length > mostTasks && `and ${ids.length - mostTasks} more`];

export const parentLink = (task) => task.parent && h("span", { class: "faint", "data-key": "parent" }, "child of ", taskLink(task.parent));

/** The fields of a spec that say when it may start, and who hears of its end. A guest may choose the webhook, so it is no link. */
export function orderFacts({ priority, start_at: start, after = [], files = {}, concurrency, webhook }) {
  const needs = [...new Set([...after, ...Object.values(files).flatMap((file) => file.task ?? [])])];
  return {
    Priority: priority,
    "Start at": when(start, "moment"),
    After: needs.length > 0 && taskLinks(needs),
    Concurrency: concurrency && [`${concurrency.limit ?? 1} at once with the key `, h("code", {}, h("bdi", {}, concurrency.key))],
    Webhook: webhook && h("code", {}, webhook),
  };
}

export const childrenPath = (id) => `v1/tasks?${new URLSearchParams({ parent: id, limit: mostTasks })}`;

export const childrenCard = (id, page) => card("Children",
  table(page.tasks, (task) => task.id, taskColumns),
  h("nav", { class: "pager", "aria-label": "More" },
    page.next && h("span", { class: "faint" }, `The newest ${page.tasks.length}`),
    h("a", { rel: "next", href: address(["tasks"], { parent: id }) }, "List all →")));

export const waitsCard = (task, path, sent) => card("Waits for", task.waits_for.map(({ tasks, signal, until }) =>
  h("div", { class: "waits" },
    tasks && [tasks.length > 1 ? "The tasks " : "The task ", taskLinks(tasks)],
    signal && ["The signal ", h("code", {}, signal)],
    until && [tasks || signal ? " or the time " : "The time ", when(until, "moment")],
    signal && signalButton("Send it", task, path, sent, signal))));

export function signalButton(label, task, path, sent, awaited = task.waits_for?.find((wait) => wait.signal)?.signal) {
  return button(label, () => {
    // The answer may be lost, so the same signal from one dialog keeps its key.
    const keys = new Map();
    function act({ name, value = "null" }) {
      const signal = `${name} ${value}`;
      if (!keys.has(signal)) keys.set(signal, crypto.getRandomValues(new Uint32Array(4)).join("-")); // randomUUID needs HTTPS
      const headers = { "Content-Type": "application/json", "Idempotency-Key": keys.get(signal) };
      return request(`${path}/signals/${encodeURIComponent(name)}`, { method: "POST", headers, body: value }).then(sent);
    }
    ask({
      title: `Send ${task.id} a signal`, confirm: "Send the signal", act,
      text: "The task keeps it until its program receives it. It cannot be taken back.",
      fields: [
        nameField("Name", "name", awaited),
        jsonField("Value, as JSON", { name: "value", rows: 4, placeholder: "null", autofocus: Boolean(awaited) }),
      ],
    });
  });
}

export const deliveriesCard = (deliveries) => card("Webhook deliveries", table(deliveries, (delivery) => delivery.id, {
  Event: (delivery) => [delivery.type, aside(delivery.id)],
  State: (delivery) => badge(delivery.state),
  Tries: ({ tries = [] }) => tries.length,
  "Last try": ({ tries = [] }) => tries.slice(-1).map((last) => [h("bdi", {}, last.error ?? `answered ${last.status}`), ", ", when(last.time)]),
  "Next try": (delivery) => when(delivery.next_try_at, "until"),
}));
