// Browses the files of a task or a sandbox. Their content is shown as text or saved, never rendered.
// The address says which is open, so that Back and a shared link work.

import { address, here, unescaped } from "./address.js";
import { json, now, peek, request } from "./api.js";
import { h, render } from "./dom.js";
import { downloadButton } from "./download.js";
import * as format from "./format.js";
import { button, code, empty, notice, table, when } from "./widgets.js";

const entriesAtOnce = 500;

export const preview = ({ text, cut }, label) => (text === null ? empty("This is not text.") : [
  text ? code(text, label) : empty("This is empty."),
  text.includes("\ufffd") && empty("Bytes that are not UTF-8 are shown as \ufffd."),
  cut && empty(`This is only the first ${format.size(cut)}.`),
]);

/** A place is the names that lead to it from the root, escaped as in a URL. This is the one in the address, if any. */
export function placeInAddress() {
  const [first, ...names] = here().rest;
  if (first !== "files") return null;
  // Anyone can write an address, and these would lead to another route.
  return names.filter((name) => !["", ".", ".."].includes(unescaped(name))).map((name) => name.replace(/[\\#]/g, encodeURIComponent));
}

/** Only a folder's listing is not an attachment. A link may lead to either. */
async function read(route, signal) {
  const response = await request(route, { signal });
  return response.headers.has("Content-Disposition") ? { file: await peek(response) } : json(response);
}

/** It shows nothing until refresh is called, with the folder to begin in. */
export function fileBrowser(section, id, signal) {
  const node = h("section", { class: "card files", "aria-label": "Files", tabindex: -1 });
  const below = (start, place) => `${start}/files/${place.join("/")}`;
  const routeTo = (place) => below(`v1/${section}/${encodeURIComponent(id)}`, place);
  const linkTo = (place, kind, label) => h("a", { class: kind, href: below(address([section, id]), place) }, h("bdi", {}, label));
  let home, reading;

  async function show(place, fallback) {
    reading?.abort();
    reading = new AbortController();
    const mine = AbortSignal.any([signal, reading.signal]);
    const found = await read(routeTo(place), mine).catch((error) => ({ error }));
    if (mine.aborted) return;
    node.style.minHeight = "";
    if (found.error?.status === 404 && fallback) return show(fallback);
    if (found.error?.status === 404 && place.length === 0) return render(node, h("h2", {}, "Files"), empty("No files have been saved."));
    draw(place, { ...found, time: new Date(now()).toISOString() });
  }

  function draw(place, found, most = entriesAtOnce) {
    const { error, file, entries, time } = found;
    const name = unescaped(place.at(-1) ?? "files");
    render(node,
      h("header", {}, h("h2", {}, "Files"),
        h("nav", { class: "crumbs", "aria-label": "Path" }, linkTo([], "link", "/"),
          place.map((step, i) => [i > 0 && "/", linkTo(place.slice(0, i + 1), "link", unescaped(step))])),
        h("div", { class: "actions" },
          time && [!error && h("span", { class: "faint" }, "read ", when(time)), button("Refresh", () => refresh(), "quiet")],
          file && downloadButton(routeTo(place), name),
          entries && downloadButton(`${routeTo(place)}?format=tar`, `${name}.tar`))),
      !time && empty("Loading…"),
      error && notice(error.message),
      file && preview(file, "File"),
      entries && folder(entries, most, (entry, label) => linkTo([...place, entry.href.split("/").pop()], "link row", label)),
      entries?.length > most &&
        empty(button(`Show more of the ${entries.length.toLocaleString("en")}`, () => draw(place, found, 2 * most), "quiet")));
  }

  function refresh(workdir) {
    home ??= (workdir ?? "/workspace").split("/").filter(Boolean).map(encodeURIComponent);
    const chosen = placeInAddress();
    return chosen ? show(chosen) : show(home, []);
  }

  addEventListener("hashchange", () => {
    if (!home) return;
    node.focus({ preventScroll: true }); // the link that was followed is about to go
    node.style.minHeight = `${node.offsetHeight}px`; // so that the page does not jump while it loads
    draw(placeInAddress() ?? home, {});
    refresh();
  }, { signal });
  return { node, refresh };
}

function folder(entries, most, link) {
  if (entries.length === 0) return empty("This folder is empty.");
  const foldersFirst = entries.toSorted((a, b) => (b.type === "folder") - (a.type === "folder"));
  return table(foldersFirst.slice(0, most), (entry) => entry.href, {
    Name: (entry) => [
      entry.type === "other" ? h("bdi", {}, entry.name) : link(entry, entry.type === "folder" ? `${entry.name}/` : entry.name),
      entry.target && h("span", { class: "faint" }, " → ", h("bdi", {}, entry.target)),
    ],
    Size: (entry) => entry.type === "file" && format.size(entry.size),
    Modified: (entry) => when(entry.modified_at),
  });
}
