// The list of sandboxes, and one sandbox.

import { json, request } from "./api.js";
import { ask } from "./dialog.js";
import { h, render } from "./dom.js";
import { fileBrowser } from "./files.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { poll } from "./live.js";
import { address, aside, badge, button, card, empty, facts, heading, notice, specCard, table, tags, tone, when } from "./widgets.js";

export function sandboxesPage(page) {
  listing(page, {
    kind: "sandboxes",
    title: "Sandboxes",
    states: ["running", "sleeping", "lost"],
    hint: "rekindle sandbox create alpine",
    columns: {
      Sandbox: (box) => [h("a", { class: "row", href: address(["sandboxes", box.id]) }, box.id), aside(format.image(box.spec.image))],
      State: (box) => [badge(box.state), aside(box.message)],
      Memory: (box) => format.memoryRange(box.spec),
      Runner: (box) => box.runner,
      Tags: (box) => tags("sandboxes", box.tags),
      Created: (box) => when(box.created_at),
    },
  });
}

export function sandboxPage({ root, id, signal }) {
  const path = `v1/sandboxes/${encodeURIComponent(id)}`;
  const [top, processes, side] = [h("div", { class: "stack" }, heading(id)), h("div", {}), h("div", {})];
  const files = fileBrowser(path, signal);
  const body = h("div", { class: "columns", hidden: true }, h("div", { class: "stack" }, processes, files.node), side);
  root.append(top, body);
  files.node.hidden = true;

  // A call into a sandbox wakes it and keeps it awake, so none is made unasked.
  const showProcesses = (...content) => render(processes, card("Processes", content));
  showProcesses(empty("Look inside to see its processes and files. That counts as use, and wakes it if it sleeps."));
  async function inspect(box) {
    showProcesses(empty("Asking the sandbox…"));
    try {
      if (box.state === "lost") await request(`${path}/wake`, { method: "POST", signal });
      showProcesses(processTable((await json(`${path}/processes`, { signal })).processes));
      await files.refresh(box.spec.workdir);
      files.node.hidden = false;
    } catch (error) {
      showProcesses(notice(error.message));
    }
  }

  const remove = () => ask({
    title: `Delete ${id}?`, text: "Its VM and its files go for good.", confirm: "Delete the sandbox", danger: true,
    act: () => request(path, { method: "DELETE" }).then(() => (location.hash = address(["sandboxes"]))),
  });
  const sleep = () => ask({
    title: `Put ${id} to sleep?`, text: "Calls that are under way are cut off. The next call wakes it.", confirm: "Put it to sleep",
    act: () => request(`${path}/sleep`, { method: "POST" }).then(load),
  });
  async function load() {
    const box = await json(path, { signal });
    const look = button(box.state === "lost" ? "Restore from saved files" : "Look inside", () => inspect(box), "primary");
    body.hidden = false;
    render(top, summary(box, [look, box.state === "running" ? button("Sleep", sleep) : null, button("Delete", remove)]));
    render(side, specCard("sandboxes", box, box.tags));
  }
  poll(signal, load, (problem) => {
    body.hidden = true;
    render(top, heading(id), notice(problem.message));
  });
}

const wokeWith = { nothing: "its image", checkpoint: "its files", snapshot: "its files and processes" };

const summary = (box, buttons) => [
  heading(box.id, h("span", { role: "status" }, badge(box.state)), h("div", { class: "actions" }, buttons)),
  box.message ? notice(box.message, tone(box.state)) : null,
  facts("tiles", {
    Runner: box.runner && [box.runner, aside(box.driver)],
    "Last woke with": box.began_with && wokeWith[box.began_with],
    Memory: [format.memoryRange(box.spec), aside(format.count(box.spec.vcpus, "vCPU"))],
    "When idle": [box.spec.on_idle, aside(`after ${box.spec.idle_timeout}`)],
    "Files saved": [
      box.saved_at ? when(box.saved_at) : "not yet",
      aside(box.spec.checkpoint_every === "off" ? "only when it sleeps" : `within ${box.spec.checkpoint_every} of a change`),
    ],
    Created: when(box.created_at),
  }),
];

function processTable(processes) {
  if (processes.length === 0) return empty("It has no background processes.");
  return table(processes, (process) => process.id, {
    Process: (process) => process.id,
    State: ({ exit }) => (exit ? badge(exit.exit_code ? "exit" : "succeeded", exit.oom ? "out of memory" : `exit ${exit.exit_code}`) : badge("running")),
    Command: (process) => h("code", {}, format.command(process.command)),
    Started: (process) => when(process.started_at),
  });
}
