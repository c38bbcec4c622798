// Checkpoints, progress, the result, children and signals, from inside a Rekindle task.
//
// This file needs only Node, so it can travel with a task. Durations have a unit, as in "90s" or "7d".

/// <reference types="node" preserve="true" />

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import type { Abortable } from "./abort.js";
import type { Status, Task } from "./schemas.js";

const folder = "/run/rekindle";
const socketPath = `${folder}/api.sock`;
const onlyInside = "(this works only inside a task's VM)";

/** The call was refused, or this is not a task's VM. */
export class TaskError extends Error {
  override name = this.constructor.name;
}

/** No signal came in time. */
export class TimeoutError extends TaskError {}

/** How a child ended. */
export type Child = Pick<Status, "id" | "state" | "result"> & { message?: string };

/** Returns the task's input, or the fallback if it has none. */
export function input<T = unknown>(fallback?: T): T {
  return (load("input.json") ?? fallback) as T;
}

/** Returns the state of the last checkpoint, or the fallback if there is none. */
export function state<T = unknown>(fallback?: T): T {
  const saved = load("state");
  return (saved === undefined ? fallback : saved) as T;
}

/**
 * Commits a state, which is any JSON value, and the task's files as one. It resolves once both are durable.
 * Await your writes first: what a stream still buffers is in no checkpoint.
 */
export async function checkpoint(state: unknown = null, { signal }: Abortable = {}): Promise<void> {
  await call("PUT", "/checkpoint", encode(state), signal);
}

/** Reports how far the task is. The newest report wins. */
export async function progress(done: number, total: number, message = "", { signal }: Abortable = {}): Promise<void> {
  await call("PUT", "/progress", encode({ done, total, message }), signal);
}

/** Sets the result, any JSON value. It is published if this attempt succeeds. */
export async function result(value: unknown, { signal }: Abortable = {}): Promise<void> {
  await call("PUT", "/result", encode(value), signal);
}

/** Submits a child, and returns its id. The same key again is the same child. The image defaults to this task's. */
export async function spawn(key: string, task: Partial<Task>, { signal }: Abortable = {}): Promise<string> {
  return (await call("POST", `/spawn?key=${encodeURIComponent(key)}`, encode(task), signal)).trim();
}

/** Waits for children to end, and returns how each did, in order. */
export async function wait(ids: string | Iterable<string>, { signal }: Abortable = {}): Promise<Child[]> {
  const list = typeof ids === "string" ? ids : [...ids].join(" ");
  const lines = list ? (await call("POST", "/wait", list, signal)).trimEnd().split("\n") : [];
  return lines.map((line) => JSON.parse(line));
}

/** Copies a file or a folder from a child's final files. A relative path is under its working folder. */
export function fetch(id: string, path: string, destination: string, { signal }: Abortable = {}): Promise<void> {
  return new Promise((resolve, reject) => {
    execFile(`${folder}/bin/rekindle`, ["fetch", id, path, destination], { signal }, (error, _, complaint) => {
      if (!error) resolve();
      else
        reject(signal?.aborted ? signal.reason : new TaskError(complaint.trim() || `${error.message} ${onlyInside}`));
    });
  });
}

/** Returns the next signal of a name, sent before the call or after. Past the timeout it rejects with a TimeoutError. */
export async function receive<T = unknown>(
  name: string,
  { timeout, signal }: Abortable & { timeout?: string } = {},
): Promise<T> {
  const limit = timeout === undefined ? "" : `&timeout=${duration(timeout)}`;
  return JSON.parse(await call("POST", `/receive?name=${encodeURIComponent(name)}${limit}`, "", signal));
}

/** Waits without holding a VM. */
export async function sleep(time: string, { signal }: Abortable = {}): Promise<void> {
  await call("POST", `/sleep?duration=${duration(time)}`, "", signal);
}

/** A bare number is refused, since it means milliseconds to JavaScript and seconds to the socket. */
function duration(time: string): string {
  if (/[a-z]$/.test(time)) return encodeURIComponent(time);
  throw new TypeError(`the duration ${time} needs a unit, as in "500ms", "90s" or "7d"`);
}

function load(name: string): unknown {
  try {
    const data = readFileSync(`${folder}/${name}`, "utf8");
    return data ? JSON.parse(data) : undefined;
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw new TaskError(`read ${folder}/${name} as JSON: ${cause}`, { cause });
  }
}

/** JSON.stringify, but it refuses what that would quietly turn into null or {}: a state must come back as it went. */
function encode(body: unknown): string {
  return JSON.stringify(body ?? null, (key, value) => {
    if ((typeof value === "number" && !Number.isFinite(value)) || value instanceof Map || value instanceof Set) {
      throw new TypeError(`${key || "the value"}: ${value} cannot be sent as JSON`);
    }
    return value;
  });
}

/** It has no timeout: a checkpoint takes as long as its files do, and a wait longer. */
async function call(method: string, path: string, body: string, signal: AbortSignal | undefined): Promise<string> {
  const headers = { "Content-Length": Buffer.byteLength(body) };
  let response: IncomingMessage | undefined;
  let answer: string;
  try {
    signal?.throwIfAborted();
    response = await new Promise<IncomingMessage>((resolve, reject) => {
      request({ socketPath, method, path, headers, signal, agent: false }, resolve).on("error", reject).end(body);
    });
    answer = await text(response);
  } catch (cause) {
    signal?.throwIfAborted();
    const why = response ? "the answer broke off; try again" : `${(cause as Error).message} ${onlyInside}`;
    throw new TaskError(why, { cause });
  }
  const status = response.statusCode ?? 0;
  if (status < 300) return answer;
  throw new (status === 408 ? TimeoutError : TaskError)(answer.trim());
}
