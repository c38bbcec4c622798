// Browses the files of a task or a sandbox. Their content is shown as text or saved, never rendered.

import { download, json, peek } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { button, code, empty, notice, table, when } from "./widgets.js";

export const previewLimit = 64 * 1024;
const mostEntries = 500;

export const preview = ({ text, cut }, label) => [
  text === null ? empty("This is not text.") : code(text, label),
  cut && text !== null && empty(`This is only the first ${format.size(previewLimit)}.`),
];

/** A place is a list of steps from the root, each with a name and that name as a URL has it. */
const placeOf = (folder) => folder.split("/").filter(Boolean).map((name) => ({ name, escaped: encodeURIComponent(name), type: "folder" }));

export function fileBrowser(path, signal) {
  const node = h("section", { class: "card files", "aria-label": "Files", tabindex: -1 });
  const routeTo = (place) => `${path}/files/${place.map((step) => step.escaped).join("/")}`;
  const isFolder = (place) => (place.at(-1)?.type ?? "folder") === "folder";
  let chosen; // until the reader goes somewhere, the working folder is shown
  let turn = 0;

  async function contentOf(place) {
    if (!isFolder(place)) return preview(await peek(routeTo(place), previewLimit, { signal }), "File");
    const { entries } = await json(`${routeTo(place)}?format=list`, { signal });
    return folder(entries, (entry) => go([...place, { ...entry, escaped: entry.href.split("/").pop() }]));
  }

  async function show(place, fallback) {
    const mine = ++turn;
    const content = await contentOf(place).catch((error) => error);
    if (mine !== turn || signal.aborted) return;
    if (content.status === 404 && fallback) return show(fallback);
    if (content.status === 404 && place.length === 0) return render(node, h("h2", {}, "Files"), empty("No files have been saved."));
    render(node, header(place), content instanceof Error ? notice(content.message) : content);
  }

  async function go(place) {
    node.focus({ preventScroll: true }); // the button that was pressed is about to go
    await show((chosen = place));
  }

  function header(place) {
    const name = place.at(-1)?.name ?? "files";
    const save = () => download(...(isFolder(place) ? [`${routeTo(place)}?format=tar`, `${name}.tar`] : [routeTo(place), name]))
      .catch((error) => render(node, header(place), notice(error.message)));
    const crumb = (label, depth) => h("button", { type: "button", class: "link", onclick: () => go(place.slice(0, depth)) }, h("bdi", {}, label));
    return h("header", {}, h("h2", {}, "Files"),
      h("nav", { class: "crumbs", "aria-label": "Path" }, crumb("/", 0), place.map((step, i) => [i > 0 && "/", crumb(step.name, i + 1)])),
      button("Download", save, "quiet"));
  }

  return { node, refresh: (workdir = "/workspace") => (chosen ? show(chosen) : show(placeOf(workdir), [])) };
}

function folder(entries, open) {
  if (entries.length === 0) return empty("This folder is empty.");
  const label = (entry) => h("bdi", {}, entry.name, entry.type === "folder" && "/");
  const foldersFirst = entries.toSorted((a, b) => (b.type === "folder") - (a.type === "folder"));
  return [
    table(foldersFirst.slice(0, mostEntries), (entry) => entry.href, {
      Name: (entry) => (["file", "folder"].includes(entry.type)
        ? h("button", { type: "button", class: "link row", onclick: () => open(entry) }, label(entry))
        : [label(entry), entry.target && h("span", { class: "faint" }, " → ", h("bdi", {}, entry.target))]),
      Size: (entry) => entry.type === "file" && format.size(entry.size),
      Modified: (entry) => when(entry.modified_at),
    }),
    entries.length > mostEntries && empty(`And ${(entries.length - mostEntries).toLocaleString("en")} more. Download the folder for all.`),
  ];
}
