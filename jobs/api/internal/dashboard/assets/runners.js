// The fleet, and how full it is.

import { json } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { aside, badge, bar, empty, facts, heading, notice, table, when } from "./widgets.js";

const reserved = (runner) => runner.memory_bytes - runner.free_memory_bytes;

const meter = (label, used, total, write = String) =>
  h("div", { class: "meter" }, bar(used, total, used >= 0.9 * total ? "warn" : "busy", label), h("span", {}, `${write(used)} / ${write(total)}`));

export function runnersPage({ root, signal }) {
  const body = h("div", { class: "stack" });
  root.append(heading("Runners"), body);
  async function load(options) {
    const { runners } = await json("v1/runners", options);
    const none = empty("No runner is live, so tasks will wait. Start one with ", h("code", {}, "rekindle runner"));
    render(body, runners.length > 0 && totals(runners),
      h("section", { class: "card", "aria-label": "Runners" }, runners.length > 0 ? fleet(runners) : none));
  }
  poll(signal, load, (problem) => render(body, notice(problem.message)));
}

function totals(runners) {
  const sum = (part) => runners.reduce((total, runner) => total + part(runner), 0);
  const draining = sum((runner) => runner.draining);
  return facts("tiles", {
    Runners: [String(runners.length), aside(draining > 0 && `${draining} draining`)],
    VMs: meter("VMs", sum((runner) => runner.vms), sum((runner) => runner.max_vms)),
    "Memory reserved": meter("Memory", sum(reserved), sum((runner) => runner.memory_bytes), format.size),
  });
}

const fleet = (runners) => table(runners, (runner) => runner.name, {
  Runner: (runner) => [h("strong", {}, runner.name), aside(runner.driver)],
  State: (runner) => badge(runner.draining ? "draining" : "ready"),
  Queues: (runner) => runner.queues.join(", "),
  VMs: (runner) => meter("VMs", runner.vms, runner.max_vms),
  "Memory reserved": (runner) => meter("Memory", reserved(runner), runner.memory_bytes, format.size),
  Snapshots: (runner) => (runner.snapshot_kind ? ["yes", aside(runner.snapshot_kind)] : ["none", aside(runner.no_snapshots)]),
  Seen: (runner) => when(runner.seen_at),
});
