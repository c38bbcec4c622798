// The fields that describe tasks, sandboxes and commands, as a task file spells them. The server checks their values.

import { randomBytes } from "node:crypto";
import type * as schemas from "./schemas.js";

/** A string runs under /bin/sh -c. */
export type Command = string | readonly string[];

/** A task, or its id. */
export type TaskRef = string | { readonly id: string };

/** A local file or folder. */
export type LocalPath = string | URL;

/** A file's text or bytes, a local file or folder to upload, an earlier upload, or one of another task's final files. */
export type FileSource =
  string | Uint8Array | URL | { from: LocalPath } | { blob: string } | { task: TaskRef; path: string };

export interface Files {
  /** Files to start with, by path relative to the working folder. */
  files?: Readonly<Record<string, FileSource>>;
}

export interface TaskFields extends Omit<schemas.Task, "image" | "command" | "files" | "after" | "start_at">, Files {
  /** Tasks that must succeed first. If one does not, this one fails. */
  after?: readonly TaskRef[];
  /** It starts no earlier. */
  start_at?: Date | string;
}

export interface SandboxFields extends Omit<schemas.SandboxSpec, "image" | "command" | "files">, Files {}

export type ExecFields = Omit<schemas.Exec, "command" | "open_stdin" | "terminal">;

export type ProcessFields = Omit<schemas.Exec, "command">;

/** The last arguments of a call whose command may be left out. */
export type CommandAnd<Fields> = [command?: Command | undefined, fields?: Fields] | [fields: Fields];

export function splitArguments<Fields extends object>(args: CommandAnd<Fields>): Fields & { command?: Command } {
  const [first, second] = args;
  if (typeof first !== "string" && !Array.isArray(first)) return (first ?? second ?? {}) as Fields;
  return { ...(second as Fields), command: first };
}

export const idOf = (task: TaskRef) => (typeof task === "string" ? task : task.id);

/** Names what a request creates, so that one whose answer was lost is safe to repeat. */
export const randomID = () => randomBytes(8).toString("hex");

/** JSON.stringify, but it refuses what that would quietly turn into null or {}. */
export function encode(body: unknown): string {
  return JSON.stringify(body, function (this: Record<string, unknown>, key, value) {
    const given = this[key]; // before its toJSON
    const number = typeof given === "number" || given instanceof Date ? Number(given) : 0;
    if (!Number.isFinite(number) || value instanceof Map || value instanceof Set) {
      throw new TypeError(`${key || "the value"}: ${given} cannot be sent as JSON`);
    }
    return value;
  });
}
