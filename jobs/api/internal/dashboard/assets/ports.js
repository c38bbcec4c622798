// Opens a sandbox's ports, and says which of them need no token.

import { track } from "./activity.js";
import { json, send } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { badge, button, empty, table } from "./widgets.js";

const portField = () => field("Port", { name: "port", type: "number", min: 1, max: 65535, required: true });

/** The card of the sandbox at path. It calls refresh after a change. */
export function portsCard(box, path, refresh) {
  // Nobody vouches for a port's pages. Without noopener, their tab could navigate this one to a false sign-in page.
  async function visit(port) {
    const answer = await send("POST", `${path}/ports/${port}/link`);
    window.open(answer.public ? answer.url : answer.link, "_blank", "noopener,noreferrer");
  }

  // The list is replaced whole, so an old one could reopen a port that someone has just closed.
  async function changePublic(edit) {
    const { spec } = await json(path);
    await send("PATCH", path, { public_ports: edit(spec.public_ports ?? []) });
    refresh();
  }

  const open = () => ask({
    title: "Open a port", confirm: "Open in a new tab", fields: [portField()],
    text: "This wakes the sandbox, and lets this browser use the port for twelve hours.",
    act: ({ port }) => visit(Number(port)),
  });
  const publish = () => ask({
    title: "Make a port public", confirm: "Make it public", danger: true, fields: [portField()],
    text: "Anyone who can reach this server can then use the port, and wake the sandbox, with no token.",
    act: ({ port }) => changePublic((ports) => [...new Set([...ports, Number(port)])]),
  });
  const makePrivate = (edit) => () => track("Make private", changePublic(edit));

  function content() {
    if (box.all_ports_public) return empty("All ports are public, as an E2B SDK asked.");
    if (!box.spec.public_ports?.length) return empty("All ports are private.");
    return table([...new Set(box.spec.public_ports)], String, {
      Port: String,
      Access: () => badge("public"),
      "": (port) => h("div", { class: "actions" },
        button("Open", () => track(`Open port ${port}`, visit(port)), "quiet row"),
        button("Make private", makePrivate((ports) => ports.filter((other) => other !== port)), "quiet")),
    });
  }

  return h("section", { class: "card", "data-key": "Ports", "aria-label": "Ports" },
    h("header", {}, h("h2", {}, "Ports"), h("div", { class: "actions" },
      button("Open a port", open, "quiet"),
      box.all_ports_public ? button("Make all private", makePrivate(() => []), "quiet") : button("Make a port public", publish, "quiet"))),
    content());
}
