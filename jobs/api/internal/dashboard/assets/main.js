// Opens the page that the address names, and runs what is around every page.

import { token } from "./api.js";
import { h } from "./dom.js";
import { imagesPage } from "./images.js";
import { runnersPage } from "./runners.js";
import { sandboxPage } from "./sandbox.js";
import { sandboxesPage } from "./sandboxes.js";
import { schedulesPage } from "./schedules.js";
import { secretsPage } from "./secrets.js";
import { signInPage } from "./signin.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { empty, heading } from "./widgets.js";

/** Each section's page, and that of one of its records. */
const sections = new Map([
  ["tasks", [tasksPage, taskPage]],
  ["schedules", [schedulesPage]],
  ["sandboxes", [sandboxesPage, sandboxPage]],
  ["images", [imagesPage]],
  ["secrets", [secretsPage]],
  ["runners", [runnersPage]],
]);

const root = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let visit = new AbortController();

const missingPage = () => root.append(heading("No such page"), empty(h("a", { href: "#/tasks" }, "See the tasks")));

function open(page) {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [first, id] = path.split("/").map((part) => new URLSearchParams(`_=${part}`).get("_")); // decodes, and never throws
  const section = first || "tasks";
  const focused = document.activeElement?.id;

  visit.abort();
  visit = new AbortController();
  root.replaceChildren();
  page ??= sections.get(section)?.[id ? 1 : 0] ?? missingPage;
  page({ root, id, query: new URLSearchParams(search), signal: visit.signal, reopen: () => open() });

  const title = root.querySelector("h1");
  document.title = `${title.textContent} · Rekindle`;
  signOut.hidden = !token.get();
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  (root.querySelector("[data-focus]") || (focused && document.getElementById(focused)) || title).focus();
}

function moveRow(by) {
  const rows = [...root.querySelectorAll(".row")];
  const current = rows.findIndex((row) => row.closest("tr").contains(document.activeElement));
  rows[Math.max(current + by, 0)]?.focus();
}

const shortcuts = new Map([
  ["/", () => document.getElementById("filter")?.focus()],
  ["j", () => moveRow(1)],
  ["k", () => moveRow(-1)],
  ...Object.entries({ t: "tasks", c: "schedules", s: "sandboxes", i: "images", e: "secrets", r: "runners" })
    .map(([key, section]) => [key, () => (location.hash = `#/${section}`)]),
]);

function onKey(event) {
  const typing = event.target.closest("input, dialog");
  if (event.key === "Escape" && event.target.id === "filter") root.querySelector("h1").focus();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !shortcuts.has(event.key)) return;
  event.preventDefault();
  shortcuts.get(event.key)();
}

function startThemes(button) {
  const themes = ["auto", "light", "dark"];
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
    localStorage.setItem("rekindle-theme", theme);
  };
  apply(localStorage.getItem("rekindle-theme") ?? themes[0]);
  button.onclick = () => apply(themes[(themes.indexOf(document.documentElement.dataset.theme) + 1) % themes.length]);
}

signOut.onclick = () => {
  token.clear();
  open(signInPage);
};
addEventListener("unauthorized", () => open(signInPage));
addEventListener("hashchange", () => open());
addEventListener("keydown", onKey);
startThemes(document.getElementById("theme"));
open();
