import { stat } from "node:fs/promises";
import type { Abortable } from "./abort.js";
import { imageRoute } from "./address.js";
import { InvalidError, NotFoundError } from "./errors.js";
import { Machine } from "./files.js";
import { byteChunks, fileChunks, folderMembers, pack } from "./pack.js";
import { Process } from "./process.js";
import type * as schemas from "./schemas.js";
import type { Request, Server } from "./server.js";
import { type Command, type ExecFields, type LocalPath, type ProcessFields, randomID } from "./specs.js";
import { pathOf, rereading } from "./upload.js";

/** A machine that lasts as long as it is used. With `await using`, the end of the block deletes it. */
export class Sandbox extends Machine {
  constructor(server: Server, id: string) {
    super(server, "/v1/sandboxes", id);
  }

  /** Returns all that is known of the sandbox, without waking it. */
  status({ signal }: Abortable = {}): Promise<schemas.Sandbox> {
    return this.server.call("GET", this.route, { signal });
  }

  /** Sets the given tags, and drops those that are null. The others stay. */
  tag(tags: Record<string, string | null>, { signal }: Abortable = {}): Promise<schemas.Sandbox> {
    return this.change({ tags, signal });
  }

  /** Changes the given settings, without waking the sandbox. */
  change({ signal, ...json }: schemas.SandboxChange & Abortable): Promise<schemas.Sandbox> {
    return this.server.call("PATCH", this.route, { json, signal });
  }

  /** Wakes the sandbox, as any call does, or brings a lost one back from its saved files. */
  wake({ signal }: Abortable = {}): Promise<schemas.Sandbox> {
    return this.server.call("POST", `${this.route}/wake`, { repeat: "unanswered", signal });
  }

  /** Saves the sandbox and frees its VM. Its processes go on when the next call wakes it. */
  sleep({ signal }: Abortable = {}): Promise<schemas.Sandbox> {
    return this.server.call("POST", `${this.route}/sleep`, { repeat: "unanswered", signal });
  }

  /**
   * Returns a copy with the sandbox's files and processes, once it can run a command.
   * The same id again is the same copy. This sandbox stays awake or asleep, and the copy outlives it.
   */
  async fork(options: string | (schemas.ForkSpec & Abortable) = {}): Promise<Sandbox> {
    const { id = randomID(), signal } = typeof options === "string" ? { id: options } : options;
    await this.server.call("POST", `${this.route}/fork`, { json: { id }, repeat: "unanswered", signal });
    return new Sandbox(this.server, id);
  }

  /** Makes a named image of the sandbox's image and files, without its processes and settings. */
  async commit(name: string, { signal }: Abortable = {}): Promise<schemas.Image> {
    return this.server.call("PUT", imageRoute(name), { json: { sandbox: this.id }, signal });
  }

  /** Returns a port's URL, with a link that lets a browser in. Using either wakes the sandbox. */
  async url(port: number, { signal }: Abortable = {}): Promise<schemas.PortURL> {
    if (!Number.isInteger(port)) throw new InvalidError(`port: ${port} is not a number from 1 to 65535`, 422, "port");
    return this.server.call("POST", `${this.route}/ports/${port}/link`, { signal });
  }

  /** Deletes the sandbox and its files, unless it is gone already. */
  async remove({ signal }: Abortable = {}): Promise<void> {
    await this.server.call("DELETE", this.route, { signal }).catch((error) => {
      if (!(error instanceof NotFoundError)) throw error;
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.remove();
  }

  /** Runs a command to its end. One that fails, times out or runs out of memory is no error. An abort kills it. */
  exec(command: Command, { signal, ...fields }: ExecFields & Abortable = {}): Promise<schemas.ExecResult> {
    return this.server.call("POST", `${this.route}/exec`, { json: { ...fields, command }, repeat: "unsent", signal });
  }

  /** Starts a background process. With `open_stdin` or a `terminal`, whoever attaches can write to it. */
  async start(command: Command, { signal, ...fields }: ProcessFields & Abortable = {}): Promise<Process> {
    const request: Request = { json: { ...fields, command }, repeat: "unsent", signal };
    return this.process((await this.server.call<schemas.Process>("POST", `${this.route}/processes`, request)).id);
  }

  /** Returns a background process, with no request. The sandbox's own command is "service". */
  process(id: string): Process {
    return new Process(this.server, this.route, id);
  }

  /** Lists the background processes, ended ones too, and the daemons that commands have left behind. */
  async processes({ signal }: Abortable = {}): Promise<schemas.Process[]> {
    return (await this.server.call<schemas.ProcessList>("GET", `${this.route}/processes`, { signal })).processes;
  }

  /** Replaces a file at once, making the folders above it. Text is written as UTF-8. */
  async writeFile(
    path: string,
    content: string | Uint8Array,
    options: Abortable & { mode?: number } = {},
  ): Promise<void> {
    const bytes = typeof content === "string" ? Buffer.from(content) : content;
    if (!(bytes instanceof Uint8Array)) throw new TypeError("a file's content is a string or a Uint8Array");
    await this.#put(path, {
      read: () => byteChunks(bytes),
      query: { mode: options.mode?.toString(8) },
      signal: options.signal,
    });
  }

  /** Copies a local file to the file at path, or a local folder's content into that folder. */
  async upload(source: LocalPath, path: string, { signal }: Abortable = {}): Promise<void> {
    const local = pathOf(source);
    const info = await stat(local);
    if (info.isDirectory()) {
      const headers = { "Content-Type": "application/x-tar" };
      return this.#put(path, {
        read: () => pack(folderMembers(local, true)),
        query: { unpack: true },
        headers,
        signal,
      });
    }
    const query = { mode: (info.mode & 0o777).toString(8) };
    return this.#put(path, { read: () => fileChunks(local), query, repeat: rereading(info), signal });
  }

  /** Deletes a file, a link or a folder, which must be empty unless `recursive` is set. */
  async removeFile(path: string, { recursive, signal }: Abortable & { recursive?: boolean } = {}): Promise<void> {
    await this.server.call("DELETE", this.fileRoute(path), { query: { recursive }, repeat: "unsent", signal });
  }

  #put(path: string, request: Request): Promise<void> {
    return this.server.call("PUT", this.fileRoute(path), request);
  }
}
