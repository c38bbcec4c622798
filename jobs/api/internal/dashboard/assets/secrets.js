// The list of secrets. A value goes from its field to the server, and never comes back.

import { request, send } from "./api.js";
import { ask, checkbox, field, ownerField } from "./dialog.js";
import { h } from "./dom.js";
import { listing } from "./listing.js";
import { aside, badge, button, ownerChip, when } from "./widgets.js";

const pathOf = (name, owner = "") => `v1/secrets/${encodeURIComponent(name)}?${new URLSearchParams({ owner })}`;

const words = (text) => text?.match(/[^\s,]+/g) ?? undefined;

/** Browsers ignore autocomplete="off" on a password, and offer to save a "new-password". They neither fill nor save a one-time code. */
const valueField = (label) => field(label, {
  name: "value", type: "password", required: true, autocomplete: "one-time-code",
  onpaste: refuseLines, oninput: ({ target }) => target.setCustomValidity(""),
});

/** The field would join the lines of a pasted key, where nobody could see the damage. */
function refuseLines(event) {
  if (!/[\r\n]/.test(event.clipboardData.getData("text").trim())) return;
  event.preventDefault();
  event.target.setCustomValidity("This field holds one line. For more, use: rekindle secret set --from-file");
  event.target.reportValidity();
}

async function setSecret({ name, value, hosts, headers, expose, owner }) {
  // With neither, the server would rotate a secret of that name, which may be an exposed one.
  if (!words(hosts) && !expose) throw new Error("Name the hosts that may get the value, or choose to expose it.");
  await send("PUT", pathOf(name, owner), { value, hosts: words(hosts), headers: words(headers), expose: Boolean(expose) });
}

export function secretsPage(page) {
  const set = () => ask({
    title: "Set a secret", confirm: "Set the secret",
    text: "The guest gets a placeholder, and its HTTPS requests to these hosts get the value. It replaces any secret of that name.",
    fields: [
      field("Name", {
        name: "name", value: page.query.get("name"), required: true,
        pattern: "[A-Za-z_]\\w{0,127}", title: "Up to 128 letters, digits and _, with no digit first",
      }),
      valueField("Value"),
      field("Hosts", { name: "hosts", placeholder: "api.example.com, *.example.org:8443" }),
      field("Headers", { name: "headers", placeholder: "the usual ones for credentials" }),
      checkbox("Expose it instead: code in the VM can read it", "expose"),
      ownerField(page.query),
    ],
    act: (given) => setSecret(given).then(refresh),
  });
  const rotate = ({ name, owner, expose }) => ask({
    title: `Rotate ${owner}'s secret ${name}`, confirm: "Rotate the secret", fields: [valueField("New value")],
    text: expose ? "It stays exposed. Running processes keep the old value." : "It keeps its hosts and headers. Requests carry the new value within seconds.",
    act: ({ value }) => send("PUT", pathOf(name, owner), { value }).then(refresh),
  });
  const remove = ({ name, owner, expose }) => ask({
    title: `Delete ${owner}'s secret ${name}?`, confirm: "Delete the secret", danger: true,
    text: `${expose ? "Running processes keep the value" : "Requests that need it fail"}, and tasks and sandboxes that list it cannot start or wake.`,
    act: () => request(pathOf(name, owner), { method: "DELETE" }).then(refresh),
  });
  const refresh = listing(page, {
    kind: "secrets",
    title: "Secrets",
    actions: button("Set a secret", set, "primary"),
    hint: "rekindle secret set OPENAI_API_KEY --host api.openai.com",
    keyOf: (secret) => `${secret.owner}/${secret.name}`,
    columns: {
      Name: (secret) => h("strong", {}, secret.name),
      Owner: (secret) => ownerChip("secrets", secret.owner),
      "Goes to": (secret) => (secret.expose
        ? badge("exposed", "exposed to the guest")
        : [h("code", {}, secret.hosts.join(", ")), aside(`in ${secret.headers.join(", ")}`)]),
      Set: (secret) => when(secret.updated_at),
      "": (secret) => h("div", { class: "actions" }, button("Rotate", () => rotate(secret), "quiet row"), button("Delete", () => remove(secret), "quiet")),
    },
  });
}
