// Asks for a token, once the server has asked for one.

import { token } from "./api.js";
import { field } from "./dialog.js";
import { h, render } from "./dom.js";
import { heading, notice } from "./widgets.js";

export function signInPage({ root, reopen }) {
  const refusal = h("div", { role: "alert" });
  const refuse = () => render(refusal, notice("The server does not know that token."));
  if (token.get()) refuse();
  token.clear();

  function onsubmit(event) {
    event.preventDefault();
    const typed = event.target.elements.token.value.trim();
    if (!/^[!-~]+$/.test(typed)) return refuse(); // a header could not carry it
    token.set(typed);
    reopen();
  }

  root.append(h("form", { class: "card sign-in", onsubmit },
    heading("Sign in"),
    h("p", {}, "This server needs a token from its ", h("code", {}, "--token-file"), ". Only this tab keeps it."),
    field("Token", { name: "token", type: "password", required: true, "data-focus": true }),
    refusal,
    h("button", { class: "primary" }, "Sign in")));
}
