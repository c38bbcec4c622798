// The keyboard's shortcuts.

import { dismiss } from "./activity.js";

/** Goes to the next or the previous row, from wherever the focus is. */
function moveRow(forward) {
  const from = document.activeElement.closest("tr") ?? document.activeElement;
  const side = forward ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const rows = [...document.querySelectorAll("main .row")]
    .filter((row) => row.closest("tr") !== from && from.compareDocumentPosition(row) & side);
  rows.at(forward ? 0 : -1)?.focus();
}

const shortcuts = new Map([
  ["/", () => document.getElementById("filter")?.focus()],
  ["j", () => moveRow(true)],
  ["k", () => moveRow(false)],
  ["n", () => document.getElementById("page-next")?.click()],
  ["p", () => document.getElementById("page-prev")?.click()],
  ["Escape", dismiss],
  ...Object.entries({ t: "tasks", c: "schedules", s: "sandboxes", i: "images", e: "secrets", r: "runners" })
    .map(([key, section]) => [key, () => (location.hash = `#/${section}`)]),
]);

export function onKey(event) {
  const typing = event.target.closest("input") || document.querySelector("dialog");
  if (event.key === "Escape" && event.target.id === "filter") document.querySelector("h1").focus();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !shortcuts.has(event.key)) return;
  event.preventDefault();
  shortcuts.get(event.key)();
}
