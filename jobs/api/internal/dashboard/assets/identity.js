// Says whom the token stands for.

import { json } from "./api.js";
import { h, render } from "./dom.js";
import { poll, seldom } from "./live.js";

/** The server's last word on who is calling, if any. */
export let caller = null;

export function showCaller(known) {
  caller = known;
  render(document.getElementById("caller"), caller?.token && ["Signed in as ", h("strong", {}, caller.admin ? "an administrator" : caller.owner)]);
}

/** It is asked again, since the token file can change under a page. */
export function watchCaller(signal) {
  poll(signal, async (options) => {
    showCaller(await json("v1/whoami", options));
    return seldom;
  });
}
