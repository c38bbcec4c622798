// A task's output, as it is written.

import { lines } from "./api.js";
import { h, render } from "./dom.js";
import { downloadButton } from "./download.js";
import { count } from "./format.js";
import { poll } from "./live.js";
import { notice } from "./widgets.js";

const mostLines = 2000;
const longestLine = 2000;
// Colours and cursor movements, window titles, and every other control character but tab and line ends.
const terminalCodes = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

/** Turns pieces of output into the newest lines. A piece may end within a line, or within a character. */
class Transcript {
  lines = [];
  dropped = 0;
  lost = 0;
  #attempt = 0;
  #streams;

  add({ attempt, stream, data, lost = 0, repeats = 0 }) {
    this.lost += lost;
    if (attempt !== this.#attempt) {
      this.#attempt = attempt;
      this.#streams = { stdout: { decoder: new TextDecoder() }, stderr: { decoder: new TextDecoder() } };
      this.lines.push({ kind: "divider", text: `attempt ${attempt}` });
    }
    if (lost > 0) {
      for (const source of Object.values(this.#streams)) source.line = null;
      this.lines.push({ kind: "divider", text: `${lost.toLocaleString("en")} bytes missing` });
    }
    if (repeats > 0) {
      this.lines.push({ kind: "divider", text: `back at a snapshot: this may repeat the last ${count(repeats, "byte")}` });
    }
    const source = this.#streams[stream];
    const text = source.decoder.decode(Uint8Array.from(atob(data), (char) => char.charCodeAt(0)), { stream: true });
    for (const [part] of text.matchAll(new RegExp(`[\r\n]|[^\r\n]{1,${longestLine}}`, "gu"))) this.#write(source, stream, part);
    this.dropped += this.lines.splice(0, this.lines.length - mostLines).length;
  }

  #write(source, kind, part) {
    if (!source.line) this.lines.push((source.line = { kind, text: "" }));
    const { line } = source;
    if (part !== "\r" && part !== "\n") line.text = (line.returned ? "" : line.text) + part;
    line.returned = part === "\r"; // a progress bar is about to draw over itself
    if (part === "\n" || line.text.length >= longestLine) source.line = null;
  }
}

/** Pause says how long to wait between reads, if not for the usual time. */
export function logViewer(path, signal, pause) {
  const transcript = new Transcript();
  const screen = h("div", { class: "log", tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" });
  const [remark, loss] = [h("span", { class: "faint" }), h("div", { role: "alert" })];
  let [cursor, offset] = [0, 0];
  let painting;

  function paint() {
    painting = null;
    const atEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 8;
    render(screen, transcript.lines.map((line, i) =>
      h("div", { class: line.kind, "data-key": transcript.dropped + i }, line.text.replace(terminalCodes, ""))));
    render(remark, transcript.dropped > 0 && `the last ${mostLines.toLocaleString("en")} lines`);
    render(loss, transcript.lost > 0 && notice(`${transcript.lost.toLocaleString("en")} bytes of output are no longer kept.`));
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }

  const refresh = poll(signal, async (options) => {
    for await (const line of lines(`${path}/logs?format=jsonl&after=${cursor}&offset=${offset}`, options)) {
      const piece = JSON.parse(line);
      ({ cursor, offset = 0 } = piece);
      transcript.add(piece);
      painting ??= setTimeout(paint, 150);
    }
    return pause();
  });
  // Output may have come while the page was still hidden, and could not scroll.
  new ResizeObserver((_, observer) => {
    screen.scrollTop = screen.scrollHeight;
    if (screen.clientHeight > 0) observer.disconnect();
  }).observe(screen);

  const header = h("header", {}, h("h2", {}, "Output"), remark, downloadButton(`${path}/logs?partial=true`, `${path.split("/").pop()}.log`));
  return { node: h("section", { class: "card", "aria-label": "Output" }, header, loss, screen), refresh };
}
