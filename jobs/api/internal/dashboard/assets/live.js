// Keeps a page current, for as long as its signal lasts and its tab is in view.

import { Problem } from "./api.js";
import { h, render } from "./dom.js";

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

function showOutage(error) {
  const notice = error && h("p", { class: "notice bad" }, `Not live: ${error.message}. Trying again.`);
  render(document.getElementById("outage"), notice);
}

/**
 * Calls load every second, or less often if it is slow, and returns a function that
 * calls it at once. An outage leaves the page as it was; any other refusal goes to refused.
 */
export function poll(signal, load, refused) {
  const { ring, wait } = bell(signal);
  async function once() {
    try {
      await load();
      showOutage(null);
    } catch (error) {
      if (signal.aborted) return;
      const lasting = error instanceof Problem && !error.passing;
      showOutage(lasting ? null : error);
      if (lasting) refused(error);
    }
  }
  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      await once();
      await wait(document.hidden ? 0 : Math.min(Math.max(1000, 4 * (performance.now() - began)), 10_000));
    }
  })();
  return ring;
}

/**
 * Calls read, which follows a stream from where it left off, again whenever it breaks.
 * After a proper end, the returned function starts it once more. A hidden tab lets go of
 * its streams, since a browser has only six connections to a server for all its tabs.
 */
export function follow(signal, read) {
  const { ring, wait } = bell(signal);
  let reading = new AbortController();
  signal.addEventListener("abort", () => reading.abort());
  document.addEventListener("visibilitychange", () => reading.abort(), { signal });
  (async () => {
    while (!signal.aborted) {
      reading = new AbortController();
      const broken = !document.hidden && (await read(reading.signal).then(() => false, () => true)); // poll reports outages
      await wait(broken ? 2000 : 0);
    }
  })();
  return ring;
}
