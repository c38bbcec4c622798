// Opens the page that the address names, and runs what is around every page.

import { dismiss } from "./activity.js";
import { address, here } from "./address.js";
import { token } from "./api.js";
import { h } from "./dom.js";
import { leavePlace, returnToPlace } from "./history.js";
import { showCaller, watchCaller } from "./identity.js";
import { imagesPage } from "./images.js";
import { onKey } from "./keys.js";
import { runnersPage } from "./runners.js";
import { sandboxPage } from "./sandbox.js";
import { sandboxesPage } from "./sandboxes.js";
import { schedulesPage } from "./schedules.js";
import { secretsPage } from "./secrets.js";
import { signInPage } from "./signin.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { empty, heading, updateTimes } from "./widgets.js";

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
let record; // the address of the one that is open

const missingPage = () => root.append(heading("No such page"), empty(h("a", { href: "#/tasks" }, "See the tasks")));

function open(page) {
  const { section, id, query } = here();
  const focused = document.activeElement?.id;

  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  // An action can outlast its page, and must not then pull the reader away from another.
  const go = (...parts) => signal.aborted || (location.hash = address(parts));
  document.querySelector("dialog")?.close();
  root.replaceChildren();
  record = !page && id && address([section, id]);
  if (!page) watchCaller(signal);
  page ??= sections.get(section)?.[id ? 1 : 0] ?? missingPage;
  page({ root, id, query, signal, go, reopen: () => open() });

  const title = root.querySelector("h1");
  document.title = `${title.textContent} · Rekindle`;
  signOut.hidden = !token.get();
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  (root.querySelector("[data-focus]") || (focused && document.getElementById(focused)) || title).focus();
  returnToPlace(root, signal);
}

/** A move among a record's files leaves its page open. */
function onAddress() {
  const { section, id } = here();
  leavePlace(root);
  if (record !== address([section, id])) open();
}

function askForToken() {
  showCaller(null);
  dismiss();
  open(signInPage);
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
  askForToken();
};
addEventListener("unauthorized", askForToken);
addEventListener("hashchange", onAddress);
addEventListener("keydown", onKey);
setInterval(updateTimes, 1000);
startThemes(document.getElementById("theme"));
onAddress();
