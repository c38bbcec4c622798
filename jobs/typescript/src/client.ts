import type { Agent } from "node:http";
import type { Abortable } from "./abort.js";
import { defaultURL, imageRoute, scheduleRoute, secretRoute } from "./address.js";
import { InvalidError } from "./errors.js";
import { Sandbox } from "./sandbox.js";
import type * as schemas from "./schemas.js";
import { type Request, Server } from "./server.js";
import {
  type CommandAnd,
  idOf,
  randomID,
  type SandboxFields,
  splitArguments,
  type TaskFields,
  type TaskRef,
} from "./specs.js";
import { Task } from "./task.js";
import { Uploader } from "./upload.js";

export interface ClientOptions {
  /** The default is $REKINDLE_URL, else where `rekindle dev` listens. */
  url?: string | URL | undefined;
  /** The default is $REKINDLE_TOKEN. */
  token?: string | undefined;
  /** A PEM file of further authorities to trust. The default is $REKINDLE_CA_FILE. */
  caFile?: string | undefined;
  /** How long an outage may last. The default is 30 seconds for a call, and 10 minutes when following or waiting. */
  patienceMs?: number | undefined;
  /** Makes the connections, as through a proxy. It takes the place of caFile, and must not limit their number. */
  agent?: Agent | undefined;
}

/** The owner defaults to the token's. */
export interface Owned extends Abortable {
  owner?: string | undefined;
}

export interface TaskFilter extends Owned {
  state?: schemas.Status["state"];
  tags?: Readonly<Record<string, string>>;
  parent?: TaskRef;
}

export interface SandboxFilter extends Owned {
  state?: schemas.Sandbox["state"];
  tags?: Readonly<Record<string, string>>;
}

export interface ScheduleFields
  extends Omit<TaskFields, "id" | "start_at">,
    Omit<schemas.ScheduleSpec, "cron" | "task"> {}

/** Calls one Rekindle server, or several behind one address. Once it has reached it, it waits out an outage. */
export class Client {
  readonly #server: Server;

  constructor(options?: ClientOptions);
  constructor(url: string | URL | undefined, options?: ClientOptions);
  constructor(first?: string | URL | ClientOptions, second?: ClientOptions) {
    const options =
      typeof first === "string" || first instanceof URL ? { ...second, url: first } : (first ?? second ?? {});
    this.#server = new Server({
      url: String(options.url || process.env.REKINDLE_URL || defaultURL).trim(),
      token: (options.token ?? process.env.REKINDLE_TOKEN ?? "").trim(),
      caFile: options.caFile || process.env.REKINDLE_CA_FILE,
      patienceMs: options.patienceMs,
      agent: options.agent,
    });
  }

  /** Closes the connections. Tasks and sandboxes go on. A program can exit without this. */
  close(): void {
    this.#server.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  /** Says whose token the client has. */
  whoami({ signal }: Abortable = {}): Promise<schemas.Identity> {
    return this.#server.call("GET", "/v1/whoami", { signal });
  }

  /**
   * Has the server accept a task. The same id and spec again is the same task.
   * Local files are uploaded, and so is a local image, unless the runners can read it.
   */
  async submit(image: string, ...rest: CommandAnd<TaskFields & Abortable>): Promise<Task> {
    const { signal, id, ...fields } = splitArguments(rest);
    const json = { ...(await this.#resolveTask(image, fields, signal)), id: id || randomID() };
    return this.task((await this.#server.call<schemas.Status>("POST", "/v1/tasks", { json, signal })).id);
  }

  /** Returns a task, with no request. */
  task(id: string): Task {
    return new Task(this.#server, id);
  }

  /** Yields the tasks that match all that is given, newest first. */
  tasks({ tags, parent, signal, ...filter }: TaskFilter = {}): AsyncGenerator<schemas.Status, void> {
    return this.#list("tasks", { query: { ...filter, tag: pairs(tags), parent: parent && idOf(parent) }, signal });
  }

  /**
   * Returns a sandbox once it can run a command. The same id and spec again is the same sandbox.
   * The command, if any, runs as a service. A fleet with no room gives an UnavailableError at once.
   * With `from_task`, the image may be undefined.
   */
  async createSandbox(image: string | undefined, ...rest: CommandAnd<SandboxFields & Abortable>): Promise<Sandbox> {
    const { signal, id, ...fields } = splitArguments(rest);
    // Uploads depend on the owner and the queue, which such a task supplies.
    const task =
      fields.from_task && (image || fields.files) ? await this.task(fields.from_task).status({ signal }) : undefined;
    const { owner = task?.spec.owner, queue = task?.spec.queue } = fields;
    const spec = await new Uploader(this.#server, { owner, queue, signal }).resolve({ ...fields, image });
    const request: Request = { json: { ...spec, owner, queue, id: id || randomID() }, repeat: "unanswered", signal };
    return this.sandbox((await this.#server.call<schemas.Sandbox>("POST", "/v1/sandboxes", request)).id);
  }

  /** Returns a sandbox, with no request. */
  sandbox(id: string): Sandbox {
    return new Sandbox(this.#server, id);
  }

  /** Yields the sandboxes that match all that is given, newest first. */
  sandboxes({ tags, signal, ...filter }: SandboxFilter = {}): AsyncGenerator<schemas.Sandbox, void> {
    return this.#list("sandboxes", { query: { ...filter, tag: pairs(tags) }, signal });
  }

  /**
   * Gives an image a name, which the owner's tasks and sandboxes then use as "named:NAME".
   * A local image is uploaded, so that the name outlasts its path.
   */
  async setImage(name: string, image: string, options: Owned = {}): Promise<schemas.Image> {
    const path = imageRoute(name);
    const json = await new Uploader(this.#server, { ...options, always: true }).resolve({ image });
    return this.#server.call("PUT", path, { ...whose(options), json });
  }

  /** Returns a named image. */
  async image(name: string, options: Owned = {}): Promise<schemas.Image> {
    return this.#server.call("GET", imageRoute(name), whose(options));
  }

  /** Yields the named images, newest first. */
  images(options: Owned = {}): AsyncGenerator<schemas.Image, void> {
    return this.#list("images", whose(options));
  }

  /** Deletes a name. Tasks and sandboxes that have begun with its image keep that. */
  async removeImage(name: string, options: Owned = {}): Promise<void> {
    await this.#server.call("DELETE", imageRoute(name), { ...whose(options), repeat: "unsent" });
  }

  /**
   * Stores a secret, which the owner's tasks and sandboxes then list under `secrets`.
   *
   * With `hosts`, the guest gets a placeholder, and its HTTPS requests to those hosts get the value. With `expose`,
   * the guest gets the value. With neither, this rotates a secret that exists, which keeps the rest.
   */
  async setSecret(
    name: string,
    value: string,
    options: Omit<schemas.SecretSpec, "value"> & Owned = {},
  ): Promise<schemas.Secret> {
    const { owner, signal, ...spec } = options;
    if (/\p{Surrogate}/u.test(value)) throw new InvalidError("value: must be text that UTF-8 can encode", 422, "value");
    return this.#server.call("PUT", secretRoute(name), { ...whose({ owner, signal }), json: { ...spec, value } });
  }

  /** Returns all of a secret but its value. */
  async secret(name: string, options: Owned = {}): Promise<schemas.Secret> {
    return this.#server.call("GET", secretRoute(name), whose(options));
  }

  /** Yields the secrets without their values, the last to be set first. */
  secrets(options: Owned = {}): AsyncGenerator<schemas.Secret, void> {
    return this.#list("secrets", whose(options));
  }

  /** Deletes a secret. Requests that carry its placeholder then fail. */
  async removeSecret(name: string, options: Owned = {}): Promise<void> {
    await this.#server.call("DELETE", secretRoute(name), { ...whose(options), repeat: "unsent" });
  }

  /**
   * Submits a task at each time that cron gives, with the tag schedule=NAME. It replaces any so named.
   * Its local files are uploaded now. A paused schedule stays paused.
   */
  async setSchedule(
    name: string,
    cron: string,
    image: string,
    ...rest: CommandAnd<ScheduleFields & Abortable>
  ): Promise<schemas.Schedule> {
    const { signal, timezone, overlap, ...fields } = splitArguments(rest);
    const path = scheduleRoute(name);
    const task = await this.#resolveTask(image, fields, signal);
    return this.#server.call("PUT", path, { json: { cron, timezone, overlap, task }, signal });
  }

  /** Returns a schedule. */
  async schedule(name: string, options: Owned = {}): Promise<schemas.Schedule> {
    return this.#server.call("GET", scheduleRoute(name), whose(options));
  }

  /** Yields the schedules, newest first. */
  schedules(options: Owned = {}): AsyncGenerator<schemas.Schedule, void> {
    return this.#list("schedules", whose(options));
  }

  /** Keeps a schedule from making tasks. */
  async pauseSchedule(name: string, options: Owned = {}): Promise<schemas.Schedule> {
    return this.#server.call("POST", `${scheduleRoute(name)}/pause`, whose(options));
  }

  /** Ends a pause. The times that passed meanwhile make no task. */
  async resumeSchedule(name: string, options: Owned = {}): Promise<schemas.Schedule> {
    return this.#server.call("POST", `${scheduleRoute(name)}/resume`, whose(options));
  }

  /** Submits a schedule's task now. If its rule for overlap forbids that, it rejects with a ConflictError. */
  async runSchedule(name: string, options: Owned = {}): Promise<Task> {
    const request: Request = { ...whose(options), repeat: "unsent" };
    return this.task((await this.#server.call<schemas.Status>("POST", `${scheduleRoute(name)}/run`, request)).id);
  }

  /** Deletes a schedule. The tasks that it has made stay. */
  async removeSchedule(name: string, options: Owned = {}): Promise<void> {
    await this.#server.call("DELETE", scheduleRoute(name), { ...whose(options), repeat: "unsent" });
  }

  /** Returns the secret that signs an owner's webhooks, as a Standard Webhooks library takes it. */
  async webhookSecret(options: Owned = {}): Promise<string> {
    return (await this.#server.call<schemas.WebhookSecret>("GET", "/v1/webhook-secret", whose(options))).secret;
  }

  async #resolveTask(image: string, fields: TaskFields, signal: AbortSignal | undefined): Promise<object> {
    const after = fields.after && [fields.after].flat().map(idOf);
    const uploader = new Uploader(this.#server, { owner: fields.owner, queue: fields.queue, signal });
    return { ...(await uploader.resolve({ ...fields, image })), after };
  }

  async *#list<T>(kind: string, { query, signal }: Request): AsyncGenerator<T, void> {
    type Page = Record<string, T[] | null> & { next: string };
    let cursor: string | undefined;
    do {
      const page: Page = await this.#server.call("GET", `/v1/${kind}`, { query: { ...query, cursor }, signal });
      for (const item of page[kind] ?? []) {
        signal?.throwIfAborted();
        yield item;
      }
      cursor = page.next;
    } while (cursor);
  }
}

const whose = ({ owner, signal }: Owned): Request => ({ query: { owner }, signal });

function pairs(tags: Readonly<Record<string, string>> = {}): string[] {
  // One whose entries went unseen would select everything.
  if (Symbol.iterator in Object(tags)) throw new TypeError("tags: must be a plain object");
  return Object.entries(tags).map(([key, value]) => `${key}=${value}`);
}
