// The list of named images.

import { address } from "./address.js";
import { request, send } from "./api.js";
import { ask, field, nameField, ownerField } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { listing } from "./listing.js";
import { aside, button, ownerChip, when } from "./widgets.js";

const pathOf = (name, owner = "") => `v1/images/${encodeURIComponent(name)}?${new URLSearchParams({ owner })}`;

/** Has a name stand for an image or a sandbox's files. With no owner, the server chooses. */
export const setImage = (name, spec, owner) => send("PUT", pathOf(name, owner), spec);

export function imagesPage(page) {
  const set = () => ask({
    title: "Name an image", confirm: "Set the name",
    text: "Its owner's tasks and sandboxes then use it as named:NAME. It replaces any image of that name.",
    fields: [
      nameField("Name", "name"),
      field("Image", { name: "image", required: true, placeholder: "python:3.13-slim" }),
      ownerField(page.query),
    ],
    act: ({ name, image, owner }) => setImage(name, { image }, owner).then(refresh),
  });
  const remove = ({ name, owner }) => ask({
    title: `Remove ${owner}'s image ${name}?`, text: "Tasks and sandboxes that have begun with it keep it.", confirm: "Remove the image", danger: true,
    act: () => request(pathOf(name, owner), { method: "DELETE" }).then(refresh),
  });
  const refresh = listing(page, {
    kind: "images",
    title: "Images",
    actions: button("Name an image", set, "primary"),
    hint: "rekindle image set python python:3.13-slim",
    keyOf: (image) => `${image.owner}/${image.name}`,
    columns: {
      Image: (image) => h("strong", {}, `named:${image.name}`),
      Owner: (image) => ownerChip("images", image.owner),
      "Stands for": (image) => [h("code", { title: image.image }, format.image(image.image)), aside(image.digest && format.image(image.digest))],
      "Files from": (image) => image.sandbox &&
        [h("a", { class: "link", href: address(["sandboxes", image.sandbox]) }, image.sandbox), aside(format.size(image.bytes))],
      Set: (image) => when(image.created_at),
      "": (image) => h("div", { class: "actions" }, button("Remove", () => remove(image), "quiet row")),
    },
  });
}
