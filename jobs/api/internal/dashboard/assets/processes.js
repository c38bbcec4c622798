// A sandbox's background processes. Watching them neither wakes it nor keeps it awake.

import { json, send } from "./api.js";
import { ask, choice } from "./dialog.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { aside, badge, button, card, empty, notice, table, when } from "./widgets.js";

const signals = { TERM: "TERM: ask it to stop", KILL: "KILL: end it at once" };
const notAwake = 409;

/** The page tells setState the sandbox's state, each time that it has read it. */
export function processWatcher(path, signal) {
  const node = h("div", {});
  const show = (content) => render(node, card("Processes", content));
  const showNone = () => show(empty(state === "lost" ? "Its processes were lost with its VM." : "Nothing runs while it sleeps."));
  let state;

  const stop = (process) => ask({
    title: `Stop the process ${process.id}?`, text: format.command(process.command), confirm: "Stop the process", danger: true,
    fields: [choice("Signal", "signal", signals)],
    act: (body) => send("POST", `${path}/processes/${encodeURIComponent(process.id)}/signal`, body).then(refresh),
  });

  async function load(options) {
    if (state !== "running") return;
    const { processes } = await json(`${path}/processes?peek=true`, options);
    if (state === "running") show(processTable(processes, stop));
  }
  const refresh = poll(signal, load, (problem) => (problem.status === notAwake ? showNone() : show(notice(problem.message))));

  function setState(now) {
    if (now === state) return;
    if ((state = now) === "running") show(empty("Loading…"));
    else showNone();
    refresh();
  }
  return { node, setState };
}

function processTable(processes, stop) {
  if (processes.length === 0) return empty("It has no background processes.");
  return table(processes, (process) => process.id, {
    Process: (process) => [process.id, aside(process.detached && "left by a command")],
    State: ({ exit }) => (exit ? badge(exit.exit_code ? "exit" : "succeeded", exit.oom ? "out of memory" : `exit ${exit.exit_code}`) : badge("running")),
    Command: (process) => h("code", {}, format.command(process.command)),
    Started: (process) => when(process.started_at),
    "": (process) => !process.exit && h("div", { class: "actions" }, button("Stop", () => stop(process), "quiet row")),
  });
}
