import { buffer } from "node:stream/consumers";
import type { Abortable } from "./abort.js";
import { namedRoute } from "./address.js";
import { NotFoundError, OutputLostError } from "./errors.js";
import { Machine } from "./files.js";
import type * as schemas from "./schemas.js";
import type { Server } from "./server.js";
import { randomID } from "./specs.js";
import { Uploader } from "./upload.js";

/** A piece of a task's output, which may end within a character. */
export interface Output extends Omit<schemas.Output, "data"> {
  data: Buffer;
}

export interface OutputOptions extends Abortable {
  /** Go on until the task ends. The default is true. */
  follow?: boolean;
  /** Only this attempt's output. */
  attempt?: number;
  /** To go on after a piece: its cursor. */
  after?: number;
  /** And its offset. */
  offset?: number | undefined;
}

/** Whether a task will stay as it is, unless it is retried. */
export const hasEnded = ({ state }: schemas.Status) => ["succeeded", "failed", "cancelled"].includes(state);

/** A task. Its files are the final ones once it has ended, else those of its last checkpoint. */
export class Task extends Machine {
  constructor(server: Server, id: string) {
    super(server, "/v1/tasks", id);
  }

  /** Returns all that is known of the task. */
  status({ signal }: Abortable = {}): Promise<schemas.Status> {
    return this.server.call("GET", this.route, { signal });
  }

  /** Returns the status once the task has ended, whether it succeeded or not. An abort leaves it running. */
  async wait({ signal }: Abortable = {}): Promise<schemas.Status> {
    for (const patienceMs = this.server.followPatienceMs; ; ) {
      const status = await this.server.call<schemas.Status>("GET", this.route, { signal, patienceMs });
      if (hasEnded(status)) return status;
      for await (const _ of this.events({ signal }));
    }
  }

  /** Yields the events that follow the seq `after`, in order and once each, until the task has ended. */
  async *events({ after = 0, signal }: Abortable & { after?: number } = {}): AsyncGenerator<schemas.Event, void> {
    let incarnation: string | undefined;
    const resume = () => ({ headers: { "Last-Event-ID": String(after) } });
    for await (const line of this.server.follow(`${this.route}/events`, resume, signal)) {
      if (!line.startsWith("data:")) continue; // an id, which the event repeats, or a keep-alive
      const event = this.server.parse<schemas.Event>(line.slice("data:".length));
      if (incarnation && event.incarnation !== incarnation) {
        throw new NotFoundError(`task ${this.id} was removed, and its id used again`, 404);
      }
      ({ incarnation, seq: after } = event);
      yield event;
    }
  }

  /**
   * Yields what the task wrote, in order and once each. A running task waits for a slow reader.
   * If some output is no longer kept, this throws an OutputLostError after the rest.
   */
  async *output({ follow = true, attempt, after, offset, signal }: OutputOptions = {}): AsyncGenerator<Output, void> {
    let lost = 0;
    const resume = () => ({ query: { format: "jsonl", follow, attempt, after, offset } });
    for await (const line of this.server.follow(`${this.route}/logs`, resume, signal)) {
      const piece = this.server.parse<schemas.Output>(line);
      ({ cursor: after, offset } = piece);
      lost += piece.lost ?? 0;
      yield { ...piece, data: Buffer.from(piece.data ?? "", "base64") };
    }
    if (lost > 0) throw new OutputLostError(lost);
  }

  /** Returns the state of the last checkpoint. Until there is one, it rejects with a NotFoundError. */
  state({ signal }: Abortable = {}): Promise<Buffer> {
    return this.server.persist({ signal }, async () =>
      buffer(await this.server.open("GET", `${this.route}/state`, { signal })),
    );
  }

  /**
   * Sends a JSON value, which the task keeps until its program receives a signal of that name.
   * The task gets it once, however often an outage has the request repeated.
   */
  async signal(name: string, value: unknown = null, { signal }: Abortable = {}): Promise<schemas.Status> {
    const path = namedRoute(`${this.route}/signals`, name, "a signal");
    return this.server.call("POST", path, { json: value, headers: { "Idempotency-Key": randomID() }, signal });
  }

  /** Asks the task to stop. A running one has its grace period to exit, so wait to see it end. */
  cancel({ signal }: Abortable = {}): Promise<schemas.Status> {
    return this.server.call("POST", `${this.route}/cancel`, { signal });
  }

  /**
   * Runs a failed or cancelled task again with fresh budgets, from its last checkpoint if any.
   * A task that is queued or retrying takes the overrides, and keeps its place.
   */
  async retry({ signal, ...overrides }: schemas.Overrides & Abortable = {}): Promise<schemas.Status> {
    let json: object = overrides;
    if (overrides.image) {
      const { owner, queue } = (await this.status({ signal })).spec;
      json = await new Uploader(this.server, { owner, queue: overrides.queue ?? queue, signal }).resolve(overrides);
    }
    return this.server.call("POST", `${this.route}/retry`, { json, repeat: "unsent", signal });
  }

  /** Deletes an ended task with its events, output and files, and frees its id. */
  remove({ signal }: Abortable = {}): Promise<void> {
    return this.server.call("DELETE", this.route, { repeat: "unsent", signal });
  }
}
