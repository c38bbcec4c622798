// Asks before an action, and shows the server's refusal in the same place.

import { track } from "./activity.js";
import { parse } from "./api.js";
import { h, render } from "./dom.js";
import { caller } from "./identity.js";
import { silenceLimit } from "./live.js";
import { button, notice } from "./widgets.js";

export const field = (label, attributes) =>
  h("label", {}, label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }));

/** A name goes into a path, where a blank or ".." would reach another route, so the field checks it. */
export const nameField = (label, name, value) =>
  field(label, { name, value, required: true, pattern: "[\\w\\-]{1,64}", title: "Up to 64 letters, digits, - and _" });

/** Only an administrator has a choice. */
export const ownerField = (query) =>
  caller?.admin !== false && field("Owner", { name: "owner", value: query.get("owner"), placeholder: "default" });

export const pair = (...fields) => h("div", { class: "pair" }, fields);

export const checkbox = (label, name) => h("label", { class: "checkbox" }, h("input", { type: "checkbox", name }), label);

export const choice = (label, name, options, chosen) =>
  h("label", {}, label, h("select", { name }, Object.entries(options).map(([value, text]) => h("option", { value, selected: value === chosen }, text))));

/** A field that keeps its dialog from being confirmed while it holds anything but JSON. */
export const jsonField = (label, attributes, text) =>
  h("label", {}, label, h("textarea", { spellcheck: "false", oninput: checkJSON, ...attributes }, text));

function checkJSON({ target }) {
  try {
    parse(target.value.trim() || "null");
    target.setCustomValidity("");
  } catch (error) {
    target.setCustomValidity(`This is not JSON, in which a text goes in double quotes. ${error.message}`);
  }
}

/** Opens a dialog. On confirmation, act gets the fields that were filled in, trimmed unless they are passwords. */
export function ask({ title, text, fields = [], confirm, danger, act }) {
  const remark = h("div", { role: "alert" });
  const submit = h("button", { class: danger ? "danger" : "primary" }, confirm);
  const form = h("form", { onsubmit }, h("h2", {}, title), h("p", {}, text), fields, remark,
    h("div", { class: "actions" }, button("Back", () => dialog.close()), submit));
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  let pending;

  function onclose() {
    if (pending) track(title.replace(/\?$/, ""), pending);
    form.reset(); // a removed field would keep a secret until it is collected
    dialog.remove();
  }

  function refuse(error) {
    render(remark, notice(error.message.replace(/^line 1: /, ""))); // of a body that the user never saw
    const atFault = form.elements.namedItem(error.field ?? "");
    atFault?.closest("details")?.setAttribute("open", "");
    atFault?.focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (pending) return;
    submit.ariaDisabled = "true"; // a button that is really disabled would lose the focus
    render(remark);
    const slow = setTimeout(() => render(remark, notice("There is no answer yet. It may take effect even if you go back.", "warn")), silenceLimit);
    const values = [...new FormData(form)].map(([name, value]) => [name, form.elements[name].type === "password" ? value : value.trim()]);
    pending = (async () => act(Object.fromEntries(values.filter(([, value]) => value))))();
    const refusal = await pending.then(() => null, (error) => error);
    clearTimeout(slow);
    pending = submit.ariaDisabled = null;
    if (refusal) refuse(refusal);
    else dialog.close();
  }

  document.body.append(dialog);
  dialog.showModal();
  if (document.activeElement.matches("input")) document.activeElement.select(); // as Tab would
}
