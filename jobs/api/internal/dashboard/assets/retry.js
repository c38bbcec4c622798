// Runs a task again, or corrects one that has yet to start, and shows what it will get.

import { parse, send } from "./api.js";
import { ask, field, jsonField, pair } from "./dialog.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { button } from "./widgets.js";

const labels = {
  image: "Image", queue: "Queue", memory: "Memory", max_memory: "Max memory", timeout: "Timeout",
  stall_timeout: "Stall timeout", disk: "Disk", command: "Command, as a JSON list or for sh -c",
};

/** The button that opens the dialog, if the task is in a state for it. */
export function retryButton(task, path, done) {
  const correct = !task.snapshot && "Correct"; // a change would lose the snapshot
  const verb = { failed: "Retry", cancelled: "Retry", queued: correct, retrying: correct }[task.state];
  return verb && button(verb, () => askRetry(verb, task, path, done), task.ended_at || task.advice?.action === "retry" ? "primary" : null);
}

function askRetry(verb, task, path, done) {
  const { fields: atFault = [], suggested = {} } = task.advice ?? {};
  // The spec's memory is only what the task first had. Left empty, the two fields show what it would get now.
  const current = { ...task.spec, memory: "", max_memory: "", command: task.spec.command && JSON.stringify(task.spec.command) };
  const inputs = Object.fromEntries(Object.entries(labels).map(([name, label]) =>
    [name, field(label, { name, value: suggested[name] ?? current[name], oninput: showMemory })]));
  inputs.env = jsonField("Variables to set, as JSON", { name: "env", rows: 2, placeholder: '{"NAME": "value"}' });
  const outlook = h("p", { role: "status" });

  function showMemory() {
    const [memory, ceiling] = [inputs.memory.control, inputs.max_memory.control];
    const asked = format.bytes(memory.value.trim() || task.spec.memory);
    const most = Math.max(format.bytes(ceiling.value.trim() || task.spec.max_memory), asked);
    const unasked = Math.min(task.wanted_memory_bytes ?? task.next_memory_bytes, most);
    const first = memory.value.trim() ? asked : unasked;
    const last = task.attempts.at(-1);
    // If a task has never run, the server lowers a default ceiling with its memory.
    const ceilingMayFall = !last && !ceiling.value.trim() && asked < format.bytes(task.spec.memory);
    const growth = most > first ? `, and can grow to ${format.size(most)}` : ", and cannot grow";
    memory.placeholder = unasked ? format.size(unasked) : "";
    ceiling.placeholder = most && !ceilingMayFall ? format.size(most) : "";
    render(outlook, most > 0 && [
      `It will start with ${format.size(first)}${ceilingMayFall ? "" : growth}.`,
      last?.outcome === "oom" && ` It ran out of memory at ${format.size(last.memory_bytes)}.`,
    ]);
  }

  function act(given) {
    const changes = Object.fromEntries(Object.entries(given).filter(([name, value]) => value !== current[name]));
    if (changes.env) changes.env = parse(changes.env);
    if (/^\[\s*"/.test(changes.command)) changes.command = parse(changes.command);
    return send("POST", `${path}/retry`, changes).then(done);
  }

  const usual = new Set([...atFault.filter((name) => name in inputs), "memory", "max_memory", "queue", "image"]);
  const others = Object.keys(inputs).filter((name) => !usual.has(name));
  const start = task.checkpoint ? `continues from checkpoint ${task.checkpoint.seq}` : "starts again";
  showMemory();
  ask({
    title: `${verb} ${task.id}`, confirm: verb, act,
    text: task.ended_at ? `It ${start}, with any changes that you make here.` : "It keeps its id, and starts with the changes that you make here.",
    fields: [
      pair([...usual].map((name) => inputs[name])),
      h("details", {}, h("summary", {}, "More settings"), pair(others.map((name) => inputs[name]))),
      outlook,
    ],
  });
}
