// A live list with filters and pages. The address holds all of its state, so it can be shared.

import { json } from "./api.js";
import { h, render } from "./dom.js";
import { poll } from "./live.js";
import { address, empty, heading, notice, table } from "./widgets.js";

const pageSize = 50;

/**
 * Lists the records of one kind, which names their route, their page and the answer's member.
 * A kind without states is filtered by owner alone. The returned function loads the list at once.
 */
export function listing({ root, query, signal }, { kind, title, actions, states, columns, hint, keyOf = (record) => record.id }) {
  const filters = [...query].filter(([name]) => (states ? ["state", "owner", "parent", "tag"] : ["owner"]).includes(name));
  const cursor = query.has("cursor") ? [["cursor", query.get("cursor")]] : [];
  const list = h("section", { class: "card", "aria-label": title }, empty("Loading…"));
  root.append(heading(title, actions && h("div", { class: "actions" }, actions)), toolbar(kind, states, filters), list);

  async function load() {
    const page = await json(`v1/${kind}?${new URLSearchParams([...filters, ...cursor, ["limit", pageSize]])}`, { signal });
    const nothing = filters.length + cursor.length > 0 ? empty(`No ${kind} match.`) : empty(`No ${kind} yet. Try `, h("code", {}, hint));
    render(list,
      page[kind].length > 0 ? table(page[kind], keyOf, columns) : nothing,
      (page.next || cursor.length > 0) && h("nav", { class: "pager", "aria-label": "More" },
        cursor.length > 0 && h("a", { href: address([kind], filters) }, "← Newest"),
        page.next && h("a", { rel: "next", href: address([kind], [...filters, ["cursor", page.next]]) }, "Older →")));
  }
  return poll(signal, load, (problem) => render(list, notice(problem.message)));
}

function toolbar(kind, states, filters) {
  const without = (name) => filters.filter(([other]) => other !== name);
  const chosen = new URLSearchParams(filters).get("state");
  const stateLink = (state) => h("a", {
    id: `state-${state ?? "all"}`,
    href: address([kind], state ? [["state", state], ...without("state")] : without("state")),
    "aria-current": state === chosen && "true",
  }, state ?? "all");
  const chip = (filter) => {
    const text = filter[0] === "tag" ? filter[1] : filter.join(":");
    const href = address([kind], filters.filter((other) => other !== filter));
    return h("a", { class: "chip", href, "aria-label": `Remove the filter ${text}` }, h("bdi", {}, text), " ×");
  };

  function onsubmit(event) {
    event.preventDefault();
    const text = event.target.elements.filter.value.trim();
    if (!text) return;
    if (states && text.includes("=")) location.hash = address([kind], [...filters, ["tag", text]]);
    else if (!states || text.startsWith("owner:")) location.hash = address([kind], [...without("owner"), ["owner", text.replace(/^owner:\s*/, "")]]);
    else location.hash = address([kind, text]);
  }

  const prompt = states ? "An id, tag=value or owner:name" : "An owner";
  return h("div", { class: "toolbar" },
    states && h("nav", { class: "segments", "aria-label": "State" }, [null, ...states].map(stateLink)),
    without("state").map(chip),
    h("form", { role: "search", onsubmit },
      h("input", { id: "filter", type: "search", placeholder: prompt, "aria-label": prompt, autocomplete: "off", spellcheck: "false" })));
}
