// Tells of actions that have no dialog, or have outlived it. It stays in view on any page, so no failure goes unseen.

import { h, render } from "./dom.js";
import { button } from "./widgets.js";

/** By what is being done: its error, or null while it lasts. */
const actions = new Map();

function show() {
  render(document.getElementById("activity"), [...actions].map(([what, error]) =>
    h("p", { class: `notice ${error ? "bad" : "busy"}`, "data-key": what },
      h("bdi", {}, error ? `${what}: ${error.message}` : `${what}…`),
      error && button("Dismiss", dismiss, "quiet"))));
}

/** Takes away the failures. */
export function dismiss() {
  for (const [what, error] of actions) if (error) actions.delete(what);
  show();
}

/** Shows an action while it lasts, unless it is quick, and then its failure. */
export async function track(what, promise) {
  const timer = setTimeout(() => {
    actions.set(what, null);
    show();
  }, 500);
  await promise.then(() => actions.delete(what), (error) => actions.set(what, error));
  clearTimeout(timer);
  show();
}
