// The list of sandboxes.

import { address } from "./address.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { aside, badge, tags, when } from "./widgets.js";

export function sandboxesPage(page) {
  listing(page, {
    kind: "sandboxes",
    title: "Sandboxes",
    states: ["running", "sleeping", "lost"],
    filters: ["tag"],
    hint: "rekindle sandbox create alpine",
    columns: {
      Sandbox: (box) => [h("a", { class: "row", href: address(["sandboxes", box.id]) }, box.id), aside(format.image(box.spec.image))],
      State: (box) => [badge(box.state), aside(box.message)],
      Memory: (box) => format.memoryRange(box.spec),
      Runner: (box) => box.state === "running" && box.runner,
      Tags: (box) => tags("sandboxes", box.tags),
      Created: (box) => when(box.created_at),
    },
  });
}
