// Saves an answer as a file.

import { track } from "./activity.js";
import { blob, request, token } from "./api.js";
import { button } from "./widgets.js";

export const downloadButton = (path, name) => button("Download", () => track(`Download ${name}`, download(path, name)), "quiet");

/**
 * The browser does it best. But a link cannot carry a token, and Firefox takes a percent sign in
 * a header's file name for an escape, however it is written. Then the file passes through the page.
 */
async function download(path, name) {
  const link = Object.assign(document.createElement("a"), { href: path, download: name });
  if (token.get() || name.includes("%")) {
    const content = await blob(path);
    link.href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  } else {
    await (await request(path)).body.cancel(); // a link would not tell of a refusal
  }
  link.click();
}
