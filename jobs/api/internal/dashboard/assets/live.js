// Keeps a page current, or says that it is not.
//
// A page polls, and holds no stream open: over HTTP/1.1 a browser has six connections to a server for all its tabs.

import { Problem, unanswered } from "./api.js";
import { h, render } from "./dom.js";

/** After this much silence, in milliseconds, the reader is told. The request goes on, since a slow server may yet answer. */
export const silenceLimit = 4000;
/** After this much, its connection is taken for dead. */
const requestTimeout = 30_000;

/** The polls that are failing, each with its error and the time of its last success. */
const outages = new Map();

function showOutage() {
  const [outage] = outages.values();
  const since = outage?.since ? ` This page is from ${outage.since.toLocaleTimeString()}.` : "";
  render(document.getElementById("outage"), outage && h("p", { class: "notice bad" }, `Not live: ${outage.error.message}.${since} Trying again.`));
}

/** A bell ends the current or the next wait. */
function bell(signal) {
  let rung = Promise.withResolvers();
  const ring = () => rung.resolve();
  signal.addEventListener("abort", ring);
  document.addEventListener("visibilitychange", ring, { signal });
  async function wait(limit) {
    const timer = limit && setTimeout(ring, limit);
    await rung.promise;
    clearTimeout(timer);
    rung = Promise.withResolvers();
  }
  return { ring, wait };
}

/** Calls load with the options for its requests, and calls silent whenever they have brought nothing for a while. */
async function watch(signal, load, silent) {
  const stop = new AbortController();
  let timers = [];
  function heard() {
    timers.forEach(clearTimeout);
    if (!stop.signal.aborted) timers = [setTimeout(silent, silenceLimit), setTimeout(() => stop.abort(), requestTimeout)];
  }
  heard();
  try {
    return await load({ signal: AbortSignal.any([signal, stop.signal]), heard });
  } finally {
    stop.abort();
    heard();
  }
}

/**
 * Calls load, for as long as the signal lasts and the tab is in view, and returns a function that calls it at once.
 * The pause between calls is what load returns, or else a second, and more if load is slow.
 * An outage leaves the page as it was, under a banner. Any other refusal goes to refused.
 */
export function poll(signal, load, refused = () => {}) {
  const { ring, wait } = bell(signal);
  let since;
  function report(error) {
    if (error && !signal.aborted) outages.set(ring, { error, since });
    else outages.delete(ring);
    showOutage();
  }
  async function once() {
    try {
      const pause = await watch(signal, load, () => report(unanswered));
      since = new Date();
      report(null);
      return pause;
    } catch (error) {
      const lasting = error instanceof Problem && !error.passing;
      report(lasting ? null : error);
      if (lasting && !signal.aborted) refused(error);
    }
  }
  signal.addEventListener("abort", () => report(null));
  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      const pause = (await once()) ?? Math.min(Math.max(1000, 4 * (performance.now() - began)), silenceLimit);
      await wait(document.hidden ? 0 : pause);
    }
  })();
  return ring;
}

/** The pause for what seldom changes. */
export const seldom = 10_000;
