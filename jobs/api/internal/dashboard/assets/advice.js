// Says why a task or a sandbox waits or has failed, in the server's words, and offers what it advises.

import { address } from "./address.js";
import { h } from "./dom.js";
import { tone } from "./widgets.js";

const link = (label, ...page) => h("a", { class: "button", href: address(...page) }, label);

const links = {
  open: ({ task }) => link(`Open ${task}`, ["tasks", task]),
  runners: () => link("See the runners", ["runners"]),
  secret: ({ secret }, { spec }) => link("See the secrets", ["secrets"], { owner: spec.owner, ...(secret && { name: secret }) }),
};

/** Buttons maps the other actions to their buttons. */
export function explanation(record, buttons) {
  const { message, advice, state } = record;
  if (!message && !advice) return null;
  return h("div", { class: `notice advice ${tone(state)}`, "data-key": "advice" },
    h("p", {}, h("bdi", {}, message), advice && h("strong", {}, h("bdi", {}, advice.text))),
    links[advice?.action]?.(advice, record) ?? buttons[advice?.action]);
}
