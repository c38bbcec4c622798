// One sandbox.

import { track } from "./activity.js";
import { address } from "./address.js";
import { explanation } from "./advice.js";
import { json, request, send } from "./api.js";
import { ask, field, nameField } from "./dialog.js";
import { h, render } from "./dom.js";
import { fileBrowser, placeInAddress } from "./files.js";
import * as format from "./format.js";
import { setImage } from "./images.js";
import { poll } from "./live.js";
import { portsCard } from "./ports.js";
import { processWatcher } from "./processes.js";
import { trafficCard } from "./traffic.js";
import { aside, badge, button, empty, facts, heading, notice, specCard, when } from "./widgets.js";

export function sandboxPage({ root, id, signal, go }) {
  const path = `v1/sandboxes/${encodeURIComponent(id)}`;
  const [top, traffic, side] = [h("div", { class: "stack" }, heading(id)), h("div", {}), h("div", { class: "stack" })];
  const [processes, files] = [processWatcher(path, signal), fileBrowser("sandboxes", id, signal)];
  const body = h("div", { class: "columns", hidden: true }, h("div", { class: "stack" }, processes.node, files.node, traffic), side);
  root.append(top, body);

  // A call for its files wakes a sandbox and keeps it awake, so none is made unasked.
  let inside = false;
  function lookInside(box) {
    inside = true;
    render(files.node, h("h2", {}, "Files"), empty("Loading…"));
    files.refresh(box.spec.workdir);
  }
  function offerFiles(box) {
    if (box.state === "running" && placeInAddress()) return lookInside(box);
    const look = () => {
      files.node.focus({ preventScroll: true });
      lookInside(box);
    };
    render(files.node, h("header", {}, h("h2", {}, "Files"), box.state !== "lost" && button("Look inside", look, "quiet")),
      empty(box.state === "lost" ? "Restore it to see its saved files." : "Looking at its files counts as use, and wakes it if it sleeps."));
  }

  const wake = () => track(`Wake ${id}`, send("POST", `${path}/wake`).then(refresh));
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
    fields: [nameField("Name", "name")],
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

  async function load(options) {
    const [box, contacted] = await Promise.all([json(path, options), json(`${path}/traffic`, options)]);
    const wakeButton = box.state !== "running" && button(box.state === "lost" ? "Restore" : "Wake", wake, "primary");
    body.hidden = false;
    render(top,
      heading(id, h("span", { role: "status" }, badge(box.state)), h("div", { class: "actions" },
        box.advice?.action !== "wake" && wakeButton, // or else it is beside the advice
        box.state === "running" && button("Sleep", sleep),
        box.state !== "lost" && [button("Fork", fork), button("Commit", commit)],
        button("Idle timeout", () => changeIdleTimeout(box)),
        button("Delete", remove))),
      explanation(box, { wake: wakeButton }),
      tiles(box));
    processes.setState(box.state);
    if (!inside) offerFiles(box);
    render(traffic, trafficCard(contacted));
    render(side, portsCard(box, path, refresh), specCard("sandboxes", box, box.tags));
  }
  const refresh = poll(signal, load, (problem) => {
    body.hidden = true;
    render(top, heading(id), notice(problem.message));
  });
}

const randomID = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

const wokeWith = { nothing: "its image", checkpoint: "its files", snapshot: "its files and processes" };

const parent = (id) => h("div", { class: "aside" }, "forked from ", h("a", { href: address(["sandboxes", id]), title: id }, id));

const tiles = (box) => facts("tiles", {
  [box.state === "running" ? "Runner" : "Last runner"]: box.runner && [box.runner, aside(box.driver)],
  "Last woke with": box.began_with && wokeWith[box.began_with],
  Memory: [format.memoryRange(box.spec), aside(format.count(box.spec.vcpus, "vCPU"))],
  "When idle": [box.spec.on_idle, aside(`after ${box.spec.idle_timeout}`)],
  "Times out": box.timeout_at && [when(box.timeout_at, "until"), aside("set by an E2B SDK")],
  "Files saved": [
    box.saved_at ? when(box.saved_at) : "not yet",
    aside(box.spec.checkpoint_every === "off" ? "only when it sleeps" : `within ${box.spec.checkpoint_every} of a change`),
  ],
  Created: [when(box.created_at), box.forked_from && parent(box.forked_from)],
});
