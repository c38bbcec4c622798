// Places a task's times and sizes on a chart.

import { endOf } from "./format.js";

const tickSteps = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800];
const tickRoom = 72;

/**
 * Cuts a task's life into its attempts and the waits between them, and spreads them from
 * left to right. A long wait is folded, so that an hour in the queue leaves room for a minute of work.
 */
export function timeScale(task, left, right) {
  const spans = spansOf(task);
  const worked = spans.reduce((sum, span) => sum + (span.attempt ? span.to - span.from : 0), 0);
  const longestWait = worked / 6;
  const weight = (span) => (span.attempt ? span.to - span.from : Math.min(span.to - span.from, longestWait));
  const pixelsPerMs = (right - left) / spans.reduce((sum, span) => sum + weight(span), 0);
  let edge = left;
  for (const span of spans) {
    Object.assign(span, { left: edge, right: (edge += weight(span) * pixelsPerMs), folded: weight(span) < span.to - span.from });
  }

  function x(time) {
    const span = spans.findLast(({ from }) => from <= time) ?? spans[0];
    return span.left + fraction(time, span.from, span.to) * (span.right - span.left);
  }
  function at(position) {
    const span = spans.findLast((other) => other.left <= position) ?? spans[0];
    return { span, time: span.from + fraction(position, span.left, span.right) * (span.to - span.from) };
  }
  return { spans, x, at, ticks: ticksOf(spans, x, pixelsPerMs) };
}

const fraction = (value, from, to) => Math.min(Math.max((value - from) / (to - from), 0), 1);

function spansOf(task) {
  const spans = [];
  let from = Date.parse(task.created_at);
  const extend = (to, attempt) => spans.push({ from, to: (from = Math.max(to, from + 1)), attempt, after: spans.at(-1)?.attempt?.number });
  for (const attempt of task.attempts) {
    extend(Date.parse(attempt.started_at));
    extend(endOf(attempt), attempt);
  }
  if (endOf(task) > from + 50) extend(endOf(task));
  return spans;
}

/** Round times since the task's creation, outside the folds and far enough apart to label. */
function ticksOf(spans, x, pixelsPerMs) {
  const step = 1000 * (tickSteps.find((seconds) => 1000 * seconds * pixelsPerMs >= tickRoom) ?? tickSteps.at(-1));
  const origin = spans[0].from;
  const ticks = [];
  for (const span of spans.filter(({ folded }) => !folded)) {
    for (let since = Math.ceil((span.from - origin) / step) * step; origin + since <= span.to; since += step) {
      if (!(x(origin + since) - ticks.at(-1)?.x < tickRoom * 0.75)) ticks.push({ since, x: x(origin + since) });
    }
  }
  return ticks;
}

/** Spreads the sizes from zero to largest between bottom and top. */
export function sizeScale(largest, top, bottom) {
  const step = 2 ** Math.ceil(Math.log2(largest / 4));
  return {
    y: (bytes) => bottom - (bytes / largest) * (bottom - top),
    ticks: Array.from({ length: Math.floor(largest / step) + 1 }, (_, i) => i * step),
  };
}
