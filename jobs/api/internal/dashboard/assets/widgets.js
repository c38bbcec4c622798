// The small parts that pages share.

import { address, narrowed } from "./address.js";
import { number } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";

const tones = {
  running: "busy", succeeded: "good", ready: "good", delivered: "good",
  waiting: "calm", suspended: "calm", pending: "warn",
  retrying: "warn", cancelling: "warn", stalled: "warn", draining: "warn", public: "warn", exposed: "warn",
  failed: "bad", oom: "bad", exit: "bad", setup: "bad", timeout: "bad", lost: "bad",
};

/** The class that colours a state or an outcome. */
export const tone = (state = "running") => tones[state] ?? "idle";

export const badge = (state, label = state) => h("span", { class: `badge ${tone(state)}` }, label);

export const stateBadge = (record) => badge(record.cancelling ? "cancelling" : record.state);

/** A time, unless it is the zero that stands for none. Its style names a function of format. */
export const when = (time, style = "ago") =>
  Date.parse(time) > 0 && h("time", { datetime: time, title: new Date(time).toLocaleString(), "data-style": style }, format[style](time));

/** Keeps "just now" from lasting, in what is not drawn again. */
export function updateTimes() {
  for (const time of document.querySelectorAll("time")) render(time, format[time.dataset.style](time.dateTime));
}

export const heading = (text, ...beside) => h("div", { class: "heading" }, h("h1", { tabindex: -1 }, text), beside);

export const notice = (text, colour = "bad") => h("p", { class: `notice ${colour}` }, h("bdi", {}, text));

export const empty = (...words) => h("p", { class: "empty" }, words);

export const card = (title, ...content) =>
  h("section", { class: "card", "data-key": title, "aria-label": title }, h("h2", {}, title), content);

export const code = (text, label) => h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": label }, text);

export const button = (label, onclick, kind) => h("button", { type: "button", class: kind, "data-key": label, onclick }, label);

export const bar = (value, max, colour, label) => h("progress", { class: colour, value, max: max || 1, "aria-label": label });

/** A task's progress: a bar if the task knows its total. */
export function progress(task) {
  if (!task.progress) return null;
  const [done, total] = [number(task.progress.done), number(task.progress.total)];
  const figures = (total ? [done, total] : [done]).map((n) => n.toLocaleString("en")).join(" / ");
  return h("div", { class: "meter" }, total > 0 && bar(done, total, tone(task.state), "Progress"), h("span", {}, figures));
}

const filterChip = (list, name, value) => h("a", { class: "chip", href: narrowed(list, name, value), title: value }, h("bdi", {}, value));

/** The first few tags, each a link to all that share it. */
export function tags(list, labels, most = 3) {
  const all = Object.entries(labels ?? {});
  const chips = all.slice(0, most).map((tag) => filterChip(list, "tag", tag.join("=")));
  return all.length > most ? [chips, h("span", { class: "faint" }, `+${all.length - most}`)] : chips;
}

export const ownerChip = (list, owner) => filterChip(list, "owner", owner);

export const taskLink = (id) => h("a", { class: "chip", href: address(["tasks", id]), title: id }, id);

/** A table with a row for each record. Columns map their headings to functions of a record. */
export function table(records, keyOf, columns) {
  const cells = (make) => Object.entries(columns).map(([title, cell]) => make(title, cell));
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, cells((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, records.map((record) =>
      h("tr", { "data-key": keyOf(record) }, cells((title, cell) => h("td", { "data-column": title }, cell(record))))))));
}

/** A second, fainter line in a cell. */
export const aside = (text) => (text ? h("div", { class: "aside", title: text }, h("bdi", {}, text)) : null);

/** A list of names and values, less those without a value. */
export const facts = (kind, values) =>
  h("dl", { class: kind }, Object.entries(values).filter(([, value]) => value && value.length !== 0).map(([name, value]) =>
    h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))));

/** What a task or a sandbox runs, and its whole spec on request. */
export const specCard = (page, record, labels, more) => card("Spec",
  facts("facts", {
    Image: h("code", {}, record.spec.image),
    Digest: record.image_digest && h("code", { title: record.image_digest }, format.image(record.image_digest)),
    Command: record.spec.command && h("code", {}, format.command(record.spec.command)),
    Snapshots: record.spec.snapshot_every?.replace(/^\d/, "every $&"),
    Owner: record.spec.owner,
    Queue: record.spec.queue,
    ...more,
    Tags: tags(page, labels, Infinity),
  }),
  h("details", {}, h("summary", {}, "All fields"), code(JSON.stringify(record.spec, null, 2), "All fields")));
