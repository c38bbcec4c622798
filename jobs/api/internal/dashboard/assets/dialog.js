// Asks before an action, and shows the server's refusal in the same place.

import { parse } from "./api.js";
import { h, render } from "./dom.js";
import { button, notice } from "./widgets.js";

export const field = (label, attributes) =>
  h("label", {}, label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }));

export const nameField = (label, name, value) =>
  field(label, { name, value, required: true, pattern: "[\\w\\-]{1,64}", title: "Up to 64 letters, digits, - and _" });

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
  const refusal = h("div", { role: "alert" });
  const submit = h("button", { class: danger ? "danger" : "primary" }, confirm);
  const dialog = h("dialog", { "aria-label": title, onclose },
    h("form", { onsubmit }, h("h2", {}, title), h("p", {}, text), fields, refusal,
      h("div", { class: "actions" }, button("Back", () => dialog.close()), submit)));

  function onclose() {
    dialog.querySelector("form").reset(); // a removed field would keep a secret until it is collected
    dialog.remove();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true"; // a button that is really disabled would lose the focus
    const form = event.target;
    const values = [...new FormData(form)].map(([name, value]) => [name, form.elements[name].type === "password" ? value : value.trim()]);
    await act(Object.fromEntries(values.filter(([, value]) => value))).then(
      () => dialog.close(),
      (error) => render(refusal, notice(error.message.replace(/^line 1: /, "")))); // of a body that the user never saw
    submit.ariaDisabled = null;
  }

  document.querySelector("main").append(dialog); // so that it goes with its page
  dialog.showModal();
}
