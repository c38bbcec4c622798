// One sandbox.

import { json, request, send } from "./api.js";
import { ask, field } from "./dialog.js";
import { h, render } from "./dom.js";
import { fileBrowser } from "./files.js";
import * as format from "./format.js";
import { nameField, setImage } from "./images.js";
import { poll } from "./live.js";
import { portsCard } from "./ports.js";
import { trafficCard } from "./traffic.js";
import { address, aside, badge, button, card, empty, facts, heading, notice, specCard, table, tone, when } from "./widgets.js";

export function sandboxPage({ root, id, signal }) {
  const path = `v1/sandboxes/${encodeURIComponent(id)}`;
  const [top, processes, side] = [h("div", { class: "stack" }, heading(id)), h("div", {}), h("div", { class: "stack" })];
  const refusal = h("div", { class: "stack", role: "alert" });
  const traffic = h("div", {});
  const files = fileBrowser(path, signal);
  const body = h("div", { class: "columns", hidden: true }, h("div", { class: "stack" }, processes, files.node, traffic), side);
  root.append(top, refusal, body);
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

  /** Runs an action that has no dialog to show its refusal in. */
  function attempt(act) {
    render(refusal);
    act().catch((error) => render(refusal, notice(error.message)));
  }

  const wake = () => attempt(() => send("POST", `${path}/wake`).then(refresh));
  const sleep = () => ask({
    title: `Put ${id} to sleep?`, text: "Calls that are under way are cut off. The next call wakes it.", confirm: "Put it to sleep",
    act: () => send("POST", `${path}/sleep`).then(refresh),
  });
  function fork() {
    const random = randomID(); // chosen once, so that trying again cannot make a second copy
    ask({
      title: `Fork ${id}`, confirm: "Fork the sandbox",
      text: "The copy gets its files, and its processes where the runner has snapshots. Connections to its ports are cut off.",
      fields: [field("The copy's id", { name: "id", placeholder: random })],
      act: (given) => send("POST", `${path}/fork`, { id: random, ...given }).then((copy) => go("sandboxes", copy.id)),
    });
  }
  const commit = () => ask({
    title: `Commit ${id} as an image`, confirm: "Commit the sandbox",
    text: "The image gets its files as they are now, and none of its processes or settings. It replaces any image of that name.",
    fields: [nameField()],
    act: ({ name }) => setImage(name, { sandbox: id }).then(() => go("images")),
  });
  const changeIdleTimeout = ({ spec }) => ask({
    title: "Change the idle timeout", confirm: "Change the timeout",
    text: `After this long without use, the sandbox ${spec.on_idle === "delete" ? "is deleted" : "goes to sleep"}.`,
    fields: [field("Idle timeout", { name: "idle_timeout", placeholder: spec.idle_timeout, required: true })],
    act: (change) => send("PATCH", path, change).then(refresh),
  });
  const remove = () => ask({
    title: `Delete ${id}?`, text: "Its VM and its files go for good.", confirm: "Delete the sandbox", danger: true,
    act: () => request(path, { method: "DELETE" }).then(() => go("sandboxes")),
  });
  // An action can outlast its page, and must not then pull the reader away from another.
  const go = (...page) => signal.aborted || (location.hash = address(page));

  async function load() {
    const [box, contacted] = await Promise.all([json(path, { signal }), json(`${path}/traffic`, { signal })]);
    body.hidden = false;
    render(top, summary(box, [
      button(box.state === "lost" ? "Restore from saved files" : "Look inside", () => inspect(box), "primary"),
      box.state === "running" && button("Sleep", sleep),
      box.state === "sleeping" && button("Wake", wake),
      box.state !== "lost" && [button("Fork", fork), button("Commit", commit)],
      button("Idle timeout", () => changeIdleTimeout(box)),
      button("Delete", remove),
    ]));
    render(traffic, trafficCard(contacted));
    render(side, portsCard(box, { path, refresh, attempt }), specCard("sandboxes", box, box.tags));
  }
  const refresh = poll(signal, load, (problem) => {
    body.hidden = true;
    render(top, heading(id), notice(problem.message));
  });
}

const randomID = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

const wokeWith = { nothing: "its image", checkpoint: "its files", snapshot: "its files and processes" };

const parent = (id) => h("div", { class: "aside" }, "forked from ", h("a", { href: address(["sandboxes", id]), title: id }, id));

const summary = (box, buttons) => [
  heading(box.id, h("span", { role: "status" }, badge(box.state)), h("div", { class: "actions" }, buttons)),
  box.message ? notice(box.message, tone(box.state)) : null,
  facts("tiles", {
    Runner: box.runner && [box.runner, aside(box.driver)],
    "Last woke with": box.began_with && wokeWith[box.began_with],
    Memory: [format.memoryRange(box.spec), aside(format.count(box.spec.vcpus, "vCPU"))],
    "When idle": [box.spec.on_idle, aside(`after ${box.spec.idle_timeout}`)],
    "Times out": box.timeout_at && [when(box.timeout_at, format.until), aside("set by an E2B SDK")],
    "Files saved": [
      box.saved_at ? when(box.saved_at) : "not yet",
      aside(box.spec.checkpoint_every === "off" ? "only when it sleeps" : `within ${box.spec.checkpoint_every} of a change`),
    ],
    Created: [when(box.created_at), box.forked_from && parent(box.forked_from)],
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
