// One task: what it is doing, what happened to it, and what it made.

import { explanation } from "./advice.js";
import { json, peek, Problem, send } from "./api.js";
import { ask } from "./dialog.js";
import { h, render } from "./dom.js";
import { fileBrowser, preview } from "./files.js";
import * as format from "./format.js";
import { poll, seldom } from "./live.js";
import { logViewer } from "./logs.js";
import { retryButton } from "./retry.js";
import { timeline } from "./timeline.js";
import { trafficCard } from "./traffic.js";
import { aside, badge, button, card, code, facts, heading, notice, progress, specCard, stateBadge, table, when } from "./widgets.js";
import { childrenCard, childrenPath, deliveriesCard, orderFacts, parentLink, signalButton, waitsCard } from "./workflow.js";

const mostWarnings = 20;

export function taskPage({ root, id, signal, reopen }) {
  const path = `v1/tasks/${encodeURIComponent(id)}`;
  const [top, middle, side] = [h("div", { class: "stack" }, heading(id)), h("div", { class: "stack" }), h("div", { class: "stack" })];
  let last, samples, contacted, state, children;
  const pause = () => (last?.ended_at ? seldom : null);
  const events = eventHistory(path, signal, pause, () => refresh());
  const [chart, logs, files] = [timeline(signal), logViewer(path, signal, pause), fileBrowser("tasks", id, signal)];
  const traffic = h("div", { class: "stack" });
  const body = h("div", { class: "stack", hidden: true }, chart.node, middle,
    h("div", { class: "columns" }, h("div", { class: "stack" }, logs.node, files.node, traffic), side));
  root.append(top, body);

  async function load(options) {
    const task = await json(path, options);
    if (last && last.created_at !== task.created_at) return reopen(); // its id was reused
    const changed = (part) => !last || part(last) !== part(task);
    const moved = changed((t) => `${t.state} ${t.attempts.length} ${t.ended_at}`);
    const saved = changed((t) => `${t.checkpoint?.seq} ${t.ended_at}`);
    if (moved || task.state === "running") {
      [{ samples }, contacted] = await Promise.all([json(`${path}/memory`, options), json(`${path}/traffic`, options)]);
    }
    if (moved || task.state === "running" || children.tasks.length > 0) {
      children = await json(childrenPath(id), options);
    }
    if (saved && task.checkpoint) state = await peek(`${path}/state`, options).catch(ifMissing);
    if (moved && last) for (const part of [events, logs]) part.refresh();
    last = task;

    body.hidden = false;
    render(top, summary(task, path, refresh),
      task.waits_for && waitsCard(task, path, refresh),
      children.tasks.length > 0 && childrenCard(id, children));
    chart.node.hidden = task.attempts.length === 0;
    chart.show(task, samples, events);
    render(middle,
      task.attempts.length > 0 && attemptsCard(task, samples),
      events.warnings.length > 0 && warningsCard(events.warnings),
      task.deliveries && deliveriesCard(task.deliveries));
    render(traffic, task.attempts.length > 0 && trafficCard(contacted));
    render(side,
      "result" in task && card("Result", code(JSON.stringify(task.result, null, 2), "Result")),
      state && card("Checkpoint state", preview(state, "Checkpoint state")),
      specCard("tasks", task, task.spec.tags, orderFacts(task.spec)));
    if (saved) files.refresh(task.spec.workdir);
  }
  const refresh = poll(signal, load, (problem) => {
    body.hidden = true;
    render(top, heading(id), notice(problem.message));
  });
}

function ifMissing(error) {
  if (!(error instanceof Problem) || error.status !== 404) throw error;
}

/** Gathers what only the events tell: the time of each checkpoint, snapshot and grant of memory, the past waits, and the warnings. */
function eventHistory(path, signal, pause, changed) {
  const [checkpoints, snapshots, grants, waits, warnings] = [[], [], [], [], []];
  const lists = { checkpoint: checkpoints, snapshot: snapshots, started: grants, grew: grants, waiting: waits, warning: warnings };
  let [cursor, seq] = [0, 0];
  const refresh = poll(signal, async (options) => {
    for (let more = true; more;) {
      const page = await json(`${path}/history?cursor=${cursor}`, options);
      ({ cursor, more } = page);
      for (const event of page.events) {
        if (event.seq <= seq) continue;
        seq = event.seq;
        if (lists[event.type]?.push(event)) changed();
      }
      warnings.splice(0, warnings.length - mostWarnings);
    }
    return pause();
  });
  return { checkpoints, snapshots, grants, waits, warnings, refresh };
}

function summary(task, path, refresh) {
  const attempt = task.attempts.at(-1);
  const start = Date.parse(task.created_at);
  const retry = retryButton(task, path, refresh);
  const buttons = [
    task.advice?.action !== "retry" && retry, // or else it is beside the advice
    !task.ended_at && !task.cancelling && [signalButton("Send a signal", task, path, refresh), cancelButton(task, path, refresh)],
  ];
  return [
    heading(task.id, h("span", { role: "status" }, stateBadge(task)), parentLink(task), h("div", { class: "actions" }, buttons)),
    explanation(task, { retry, signal: signalButton("Send the signal", task, path, refresh, task.advice?.signal) }),
    facts("tiles", {
      Progress: task.progress && [progress(task), aside(task.progress.message)],
      Elapsed: [format.duration(format.endOf(task) - start), h("div", { class: "aside" }, "created ", when(task.created_at))],
      Checkpoints: [String(task.checkpoint?.seq ?? 0), task.checkpoint && h("div", { class: "aside" }, "newest ", when(task.checkpoint.time))],
      Snapshots: snapshots(task),
      "Memory limit": attempt && [format.size(attempt.memory_bytes), aside(format.memoryRange(task.spec))],
      "Exit code": task.exit_code?.toString(),
    }),
  ];
}

function snapshots({ snapshot, spec }) {
  if (spec.snapshot_every === "off") return "off";
  if (!snapshot) return ["0", aside(`one every ${spec.snapshot_every}`)];
  return [String(snapshot.seq), h("div", { class: "aside" }, when(snapshot.time), `, ${format.size(snapshot.bytes)}`)];
}

const cancelButton = (task, path, done) => button("Cancel", () => ask({
  title: `Cancel ${task.id}?`, confirm: "Cancel the task", danger: true, act: () => send("POST", `${path}/cancel`).then(done),
  text: `If it is running, it gets SIGTERM and ${task.spec.stop_grace_period} to stop. Any children are cancelled too. You can retry it later.`,
}));

/** An attempt's own peak is known only once its command has ended. */
function peak(attempt, samples) {
  const sampled = samples.filter((sample) => sample.attempt === attempt.number).map((sample) => sample.bytes);
  const bytes = attempt.peak_memory_bytes || Math.max(0, ...sampled);
  return bytes ? format.size(bytes) : "–";
}

const attemptsCard = (task, samples) => card("Attempts", table(task.attempts, (attempt) => attempt.number, {
  "#": (attempt) => attempt.number,
  Outcome: (attempt) => badge(attempt.outcome, format.outcome(attempt)),
  "Began with": (attempt) => [format.beganWith(attempt), aside(attempt.fallback)],
  "Peak memory": (attempt) => `${peak(attempt, samples)} of ${format.size(attempt.memory_bytes)}`,
  Lasted: (attempt) => format.duration(format.endOf(attempt) - Date.parse(attempt.started_at)),
  Runner: (attempt) => [attempt.runner, h("span", { class: "faint" }, ` ${attempt.driver}`)],
  Reason: (attempt) => h("bdi", { class: "faint" }, attempt.message),
}));

const warningsCard = (warnings) => card("Warnings", table(warnings, (event) => event.seq, {
  Warning: (event) => h("bdi", {}, event.message),
  Attempt: (event) => event.attempt,
  When: (event) => when(event.time),
}));
