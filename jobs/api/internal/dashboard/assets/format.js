// Writes values for people, as the command line does.

import { now } from "./api.js";

const sizeUnits = ["B", "KiB", "MiB", "GiB", "TiB"];

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), sizeUnits.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${sizeUnits[power]}`;
}

/** Reads a size as the server does, or gives NaN. */
export function bytes(text) {
  const [, number, prefix] = text.trim().toLowerCase().match(/^([\d.]+)\s*(?:([kmgt])i?b?|b|bytes?)$/) ?? [];
  return number * 1024 ** ("kmgt".indexOf(prefix) + 1);
}

/** Writes a spec's size, such as 128MiB, as size does. */
export const spaced = (text) => text.replace(/\d+/, "$& ");

/** Writes a spec's first grant of memory, with its ceiling if it can grow. */
export const memoryRange = ({ memory, max_memory: ceiling }) => (memory === ceiling ? [memory] : [memory, ceiling]).map(spaced).join(" to ");

/** Writes milliseconds in at most two units. */
export function duration(ms) {
  if (ms < 9950) return `${Number((Math.max(ms, 0) / 1000).toFixed(1))}s`;
  const s = Math.round(ms / 1000);
  const parts = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "m"], [s % 60, "s"]].map(([n, unit]) => [Math.floor(n), unit]);
  const first = parts.findIndex(([n]) => n > 0);
  return parts.slice(first, first + 2).filter(([n]) => n > 0).map((part) => part.join("")).join(" ");
}

export function ago(time) {
  const ms = now() - Date.parse(time);
  return ms < 10_000 ? "just now" : `${duration(ms).split(" ")[0]} ago`;
}

export function until(time) {
  const ms = Date.parse(time) - now();
  return ms > 0 ? `in ${duration(ms)}` : ago(time);
}

export const moment = (time) => `${new Date(time).toLocaleString()} (${until(time)})`;

/** When something ended, or now if it has not. */
export const endOf = (record) => (record.ended_at ? Date.parse(record.ended_at) : now());

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** Joins a command's words as a shell would need them. */
export const command = (words) =>
  words?.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`)).join(" ");

/** Shortens a path or a digest to its telling part. */
export const image = (reference) =>
  reference.replace(/^(oci|docker-archive):\/.*\/(?=.)/, "$1:…/").replace(/(sha256:\w{12})\w+/, "$1…");

const outcomes = { oom: "out of memory", exit: "exited", setup: "setup failed", timeout: "timed out" };

export function beganWith(attempt) {
  if (attempt.began_with === "snapshot") return `snapshot ${attempt.snapshot}`;
  return attempt.began_with === "checkpoint" ? `checkpoint ${attempt.resumed_from}` : "a fresh start";
}

export const outcome = (attempt) => outcomes[attempt.outcome] ?? attempt.outcome ?? "running";
