// A task's attempts, checkpoints and snapshots, above its memory and its limit, on one axis of time.

import { h, render, svg } from "./dom.js";
import * as format from "./format.js";
import { sizeScale, timeScale } from "./scale.js";
import { tone } from "./widgets.js";

// The rows of the chart, in pixels from its top.
const lane = { top: 6, height: 26, checkpoints: 44, snapshots: 58 };
const plot = { top: 92, bottom: 248, left: 76, right: 20 };
const height = 276;
const letterWidth = 6.6;

export function timeline(signal) {
  const canvas = h("div", { class: "chart", tabindex: 0, role: "group", "aria-label": "Read the chart with the arrow keys", onkeydown: step, onblur: () => point(null) });
  const key = (kind, label) => h("span", { class: `key ${kind}` }, label);
  const legend = h("div", { class: "legend" },
    key("held", "memory"), key("limit", "limit"), key("checkpoint", "checkpoint"), key("snapshot", "snapshot"), key("kill", "OOM kill"));
  let shown, pointer;

  const chartWidth = () => Math.max(canvas.clientWidth, 320);

  function point(position) {
    pointer = position;
    draw();
  }

  function step(event) {
    const [left, right, stride] = [plot.left, chartWidth() - plot.right, 8];
    const to = { Home: left, End: right, ArrowLeft: (pointer ?? right) - stride, ArrowRight: (pointer ?? left) + stride }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(Math.min(Math.max(to, left), right));
  }

  function draw() {
    if (!shown || canvas.clientWidth === 0) return;
    const { task, samples, events } = shown;
    const width = chartWidth();
    const time = timeScale(task, plot.left, width - plot.right);
    const sizes = sizeScale(Math.max(...[...task.attempts, ...events.grants].map((record) => record.memory_bytes)), plot.top, plot.bottom);
    const held = Map.groupBy(samples, (sample) => sample.attempt);
    render(canvas, svg("svg", {
      viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": describe(task),
      onpointermove: (event) => point(event.clientX - canvas.getBoundingClientRect().left), onpointerleave: () => point(null),
    },
    axes(time, sizes, width),
    time.spans.map((span) => (span.attempt ? attempt(span, time, sizes, held.get(span.attempt.number) ?? [], events) : wait(span, reasonOf(span, events)))),
    marks("checkpoint", events.checkpoints, time, (x) => `M${x} ${lane.checkpoints - 4}l4 4-4 4-4-4z`),
    marks("snapshot", events.snapshots, time, (x) => `M${x - 3.5} ${lane.snapshots - 3.5}h7v7h-7z`),
    pointer >= plot.left && pointer <= width - plot.right && readout(pointer, width, time, held, events)));
  }
  addEventListener("resize", draw, { signal });

  return {
    node: h("section", { class: "card", "aria-label": "Timeline" }, h("header", {}, h("h2", {}, "Timeline"), legend), canvas),
    show(task, samples, events) {
      shown = { task, samples, events };
      draw();
    },
  };
}

const describe = (task) =>
  task.attempts.map((a) => `Attempt ${a.number}, with ${format.size(a.memory_bytes)}: ${format.outcome(a)}.`).join(" ");

const text = (kind, x, y, words) => svg("text", { class: kind, x, y }, words);

/** The first of the labels that has room in a span. */
const fitting = (span, ...labels) => labels.find((label) => label.length * letterWidth + 16 < span.right - span.left);

const axes = (time, sizes, width) => svg("g", { class: "axes" },
  text("end", plot.left - 10, lane.top + 17, "attempts"),
  sizes.ticks.map((bytes) => [
    svg("path", { d: `M${plot.left} ${sizes.y(bytes)}H${width - plot.right}` }),
    text("end", plot.left - 10, sizes.y(bytes) + 4, bytes ? format.size(bytes) : "0"),
  ]),
  time.ticks.map(({ since, x }) => [svg("path", { d: `M${x} ${plot.bottom}v5` }), text("middle", x, plot.bottom + 19, format.duration(since))]));

/** What the program waited for, such as "for signal approve", if that is why it had no VM. */
const reasonOf = (span, events) => events.waits.find((event) => event.attempt === span.after)?.message.replace(/^waiting /, "");

function wait(span, reason) {
  const lasted = format.duration(span.to - span.from);
  return svg("g", { class: reason ? "wait calm" : "wait" },
    span.folded && svg("rect", { x: span.left, width: span.right - span.left, y: plot.top, height: plot.bottom - plot.top }),
    svg("path", { d: `M${span.left} ${lane.top + lane.height}H${span.right}` }),
    text("middle", (span.left + span.right) / 2, lane.top + 17, fitting(span, `waited ${lasted}${reason ? ` ${reason}` : ""}`, `waited ${lasted}`, lasted)));
}

/** An attempt's grants, oldest first. Where the events are gone, its status still has the newest. */
function grantsOf(attempt, events) {
  const grants = events.grants.filter((event) => event.attempt === attempt.number);
  return grants.length > 0 ? grants : [{ time: attempt.started_at, memory_bytes: attempt.memory_bytes }];
}

/** The limit as it rose, with a label on each step that has room for one. */
function limit(span, time, sizes, grants) {
  const edges = [span.left, ...grants.slice(1).map((grant) => time.x(Date.parse(grant.time))), span.right];
  const steps = grants.map(({ memory_bytes: bytes }, i) => ({ left: edges[i], right: edges[i + 1], y: sizes.y(bytes), size: format.size(bytes) }));
  return [
    svg("path", { class: "limit", d: `M${span.left} ${steps[0].y}${steps.map(({ y, right }) => `V${y}H${right}`).join("")}` }),
    steps.map((step) => text("note", step.left + 6, step.y - 6, fitting(step, `limit ${step.size}`, step.size))),
  ];
}

function attempt(span, time, sizes, samples, events) {
  const { number, memory_bytes: newest, outcome } = span.attempt;
  const [ceiling, words] = [sizes.y(newest), format.outcome(span.attempt)];
  const points = samples.map((sample) => ({ x: Math.min(time.x(Date.parse(sample.time)), span.right), y: sizes.y(sample.bytes) }));
  const course = `M${points[0]?.x} ${plot.bottom}${points.map(({ x, y }) => `H${x}V${y}`).join("")}H${span.right}`;
  return svg("g", { class: `attempt ${tone(outcome)}` },
    svg("rect", { x: span.left, width: Math.max(span.right - span.left - 1, 2), y: lane.top, height: lane.height, rx: 5 }),
    text("title", span.left + 8, lane.top + 17, fitting(span, `Attempt ${number}: ${words}`, `${number}: ${words}`, String(number))),
    samples.length > 0 && [svg("path", { class: "area", d: `${course}V${plot.bottom}Z` }), svg("path", { class: "held", d: course })],
    limit(span, time, sizes, grantsOf(span.attempt, events)),
    outcome === "oom" && svg("g", { class: "kill", transform: `translate(${span.right} ${ceiling})` },
      svg("path", { class: "stem", d: `M0 0V${lane.top + lane.height - ceiling}` }),
      svg("circle", { r: 8 }), svg("path", { d: "M-3-3l6 6m0-6l-6 6" })));
}

/** A shape for each event, or for each few pixels where they crowd. */
function marks(kind, events, time, shapeAt) {
  const places = new Set(events.map((event) => 2 * Math.round(time.x(Date.parse(event.time)) / 2)));
  return svg("path", { class: kind, d: [...places].map(shapeAt).join("") });
}

function readout(x, width, scale, held, events) {
  const { span, time } = scale.at(x);
  const latest = (records) => records?.findLast((record) => Date.parse(record.time) <= time);
  const [sample, checkpoint, snapshot] = [held.get(span.attempt?.number), events.checkpoints, events.snapshots].map(latest);
  const grant = sample && (latest(grantsOf(span.attempt, events)) ?? span.attempt);
  const words = [
    format.duration(time - scale.spans[0].from),
    !span.attempt && `waiting ${reasonOf(span, events) ?? "to start"}`,
    sample && `${format.size(sample.bytes)} of ${format.size(grant.memory_bytes)}`,
    checkpoint && `checkpoint ${checkpoint.checkpoint}`,
    snapshot && `snapshot ${snapshot.snapshot}`,
  ].filter(Boolean).join(" · ");
  const boxWidth = words.length * letterWidth + 16;
  const boxLeft = Math.max(Math.min(x - boxWidth / 2, width - boxWidth - 4), 4);
  return svg("g", { class: "readout" },
    svg("path", { d: `M${x} ${lane.top}V${plot.bottom}` }),
    svg("rect", { x: boxLeft, y: plot.bottom + 3, width: boxWidth, height: 23, rx: 5 }),
    text("middle", boxLeft + boxWidth / 2, plot.bottom + 19, words));
}
