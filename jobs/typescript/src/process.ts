import { type Abortable, delay } from "./abort.js";
import { route } from "./address.js";
import { Attachment } from "./attachment.js";
import type * as schemas from "./schemas.js";
import type { Server } from "./server.js";

/** A background process. It goes on after its sandbox has slept. */
export class Process {
  readonly #server: Server;
  readonly #route: string;

  constructor(
    server: Server,
    sandboxRoute: string,
    readonly id: string,
  ) {
    this.#server = server;
    this.#route = route(`${sandboxRoute}/processes`, id);
  }

  /** Returns its command, and how it ended if it has. */
  status({ signal }: Abortable = {}): Promise<schemas.Process> {
    return this.#server.call("GET", this.#route, { signal });
  }

  /** Returns how it ended. An abort leaves it running. */
  async wait({ signal }: Abortable = {}): Promise<schemas.Exit> {
    // Attaching would tell at once, but at the price of downloading all of the output.
    for (let ms = 20; ; ms = Math.min(ms * 1.5, 1000)) {
      const { exit } = await this.status({ signal });
      if (exit) return exit;
      await delay(ms, signal);
    }
  }

  /** Sends it a signal, such as "INT" or "KILL". */
  signal(name = "TERM", { signal }: Abortable = {}): Promise<void> {
    return this.#server.call("POST", `${this.#route}/signal`, { json: { signal: name }, repeat: "unsent", signal });
  }

  /** Kills it, and forgets it and its output. */
  remove({ signal }: Abortable = {}): Promise<void> {
    return this.#server.call("DELETE", this.#route, { repeat: "unsent", signal });
  }

  /** Connects to its input, and to its output from the start or after a piece's cursor. An abort disconnects. */
  attach({ after = 0, signal }: Abortable & { after?: number } = {}): Promise<Attachment> {
    return Attachment.open(this.#server, `${this.#route}/attach`, after, signal);
  }
}
