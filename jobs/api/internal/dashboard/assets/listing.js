// A live list with filters and pages. The address holds all of its state, so it can be shared.

import { address, narrowed } from "./address.js";
import { json } from "./api.js";
import { h, render } from "./dom.js";
import { poll } from "./live.js";
import { empty, heading, notice, table } from "./widgets.js";

const pageSize = 50;

/**
 * Lists the records of one kind, which names their route, their page and the answer's member.
 * Every kind can be searched, and has owners. The returned function loads the list at once.
 */
export function listing({ root, query, signal }, { kind, title, actions, states, filters: more = [], columns, hint, keyOf = (record) => record.id }) {
  const names = ["search", "owner", ...more, ...(states ? ["state"] : [])];
  const filters = [...query].filter(([name]) => names.includes(name));
  const cursors = query.getAll("cursor"); // of each page up to this one, since a cursor leads only forwards
  const pageLink = (rel, label, trail) =>
    h("a", { id: `page-${rel}`, "data-key": rel, rel, href: address([kind], [...filters, ...trail.map((cursor) => ["cursor", cursor])]) }, label);
  const nothing = () => (filters.length + cursors.length > 0
    ? empty(`No ${kind} match. `, h("a", { href: address([kind]) }, "See all"))
    : empty(`No ${kind} yet. Try `, h("code", {}, hint)));
  const list = h("section", { class: "card", "aria-label": title }, empty("Loading…"));
  root.append(heading(title, actions && h("div", { class: "actions" }, actions)), toolbar(kind, states, names, filters), list);

  async function load(options) {
    const records = [];
    let [next, calls] = [cursors.at(-1) ?? "", 0];
    do { // one call searches only so far
      const page = await json(`v1/${kind}?${new URLSearchParams([...filters, ["cursor", next], ["limit", pageSize - records.length]])}`, options);
      records.push(...page[kind]);
      [next, calls] = [page.next, calls + 1];
    } while (query.has("search") && next && records.length < pageSize);
    render(list,
      records.length > 0 ? table(records, keyOf, columns) : nothing(),
      (next || cursors.length > 0) && h("nav", { class: "pager", "aria-label": "More" },
        cursors.length > 1 && pageLink("first", "⇤ Newest", []),
        cursors.length > 0 && pageLink("prev", "← Newer", cursors.slice(0, -1)),
        h("span", { class: "faint" }, `Page ${cursors.length + 1}`),
        next && pageLink("next", "Older →", [...cursors, next])));
    if (calls > 1) return 1000 * calls;
  }
  return poll(signal, load, (problem) => render(list, notice(problem.message)));
}

/** Reads what was typed as one of the filters that a list has: NAME:VALUE, a tag's KEY=VALUE, or else a text to search for. */
function filterOf(text, names) {
  const [, name, value] = text.match(/^(\w+)\s*:\s*(.+)$/) ?? [];
  if (names.includes(name)) return [name, value];
  if (names.includes("tag") && /^[^=]+=./.test(text)) return ["tag", text.replace(/\s*=\s*/, "=")];
  return ["search", text];
}

function toolbar(kind, states, names, filters) {
  const chosen = new URLSearchParams(filters).get("state");
  const stateLink = (state) =>
    h("a", { id: `state-${state ?? "all"}`, href: narrowed(kind, "state", state), "aria-current": state === chosen && "true" }, state ?? "all");
  const chip = (filter) => {
    const text = { tag: filter[1], search: `“${filter[1]}”` }[filter[0]] ?? filter.join(":");
    const href = address([kind], filters.filter((other) => other !== filter));
    return h("a", { class: "chip", href, "aria-label": `Remove the filter ${text}` }, h("bdi", {}, text), " ×");
  };

  function onsubmit(event) {
    event.preventDefault();
    location.hash = narrowed(kind, ...filterOf(event.target.elements.filter.value.trim(), names));
  }

  const prompt = names.includes("tag") ? "Search, tag=value or owner:name" : "Search, or owner:name";
  return h("div", { class: "toolbar" },
    states && h("nav", { class: "segments", "aria-label": "State" }, [null, ...states].map(stateLink)),
    filters.filter(([name]) => name !== "state").map(chip),
    h("form", { role: "search", onsubmit },
      h("input", { id: "filter", type: "search", placeholder: prompt, "aria-label": prompt, autocomplete: "off", spellcheck: "false" })));
}
