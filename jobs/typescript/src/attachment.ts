import { type Abortable, unlessAborted } from "./abort.js";
import { OutputLostError, RekindleError } from "./errors.js";
import { Outage } from "./outage.js";
import type * as schemas from "./schemas.js";
import { type Server, steadyMs } from "./server.js";
import { Socket } from "./socket.js";

/** A piece of a process's output, which may end within a character. */
export interface ProcessOutput {
  /** A terminal's is stdout. */
  stream: "stdout" | "stderr";
  data: Buffer;
  /** Attach with this as `after`, to get what follows. */
  cursor: number;
}

/** The first byte of a binary message names its stream. */
const stderr = 2;
const pieceSize = 32 << 10;
const eof = JSON.stringify({ type: "eof" } satisfies schemas.Control);

/**
 * A connection to a process. Iterating yields its output until it ends, across broken connections.
 *
 * As with a pipe, output that is not read holds the process up. Leaving the loop keeps the connection, and closing
 * leaves the process running. If some output was no longer kept, the iteration ends with an OutputLostError.
 */
export class Attachment implements AsyncIterable<ProcessOutput> {
  /** How the process ended, once all of its output has been read. */
  exit: schemas.Exit | undefined;
  /** How many bytes of old output the runner no longer had. */
  skipped = 0;

  readonly #server: Server;
  readonly #route: string;
  readonly #signal: AbortSignal | undefined;
  readonly #outage: Outage;
  #socket!: Socket;
  #connectedAt = 0;
  #cursor: number;
  #closed = false;
  /** What the process should have had, from anyone. */
  #stdinBytes = 0;
  #stdinClosed = false;
  /** The newest message, which the next waits for. */
  #sending: Promise<unknown> = Promise.resolve();

  /** @internal */
  static async open(server: Server, route: string, cursor: number, signal?: AbortSignal): Promise<Attachment> {
    const attachment = new Attachment(server, route, cursor, signal);
    await server.persist({ signal }, () => attachment.#connect());
    return attachment;
  }

  private constructor(server: Server, route: string, cursor: number, signal: AbortSignal | undefined) {
    this.#server = server;
    this.#route = route;
    this.#cursor = cursor;
    this.#signal = signal;
    this.#outage = new Outage(server.followPatienceMs);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<ProcessOutput, void> {
    while (!this.exit) {
      const message = await this.#receive();
      if (message === undefined) return;
      if (typeof message === "string") {
        this.#obey(this.#server.parse(message));
        continue;
      }
      this.#outage.end();
      this.#cursor += message.length - 1;
      yield { stream: message[0] === stderr ? "stderr" : "stdout", data: message.subarray(1), cursor: this.#cursor };
    }
    await this.close();
    if (this.skipped > 0) throw new OutputLostError(this.skipped);
  }

  /** Sends input. If a broken connection loses some, this or the reading of the output fails. */
  write(input: string | Uint8Array, { signal }: Abortable = {}): Promise<void> {
    return this.#inTurn(signal, async (socket) => {
      const bytes = Buffer.from(input);
      for (let start = 0; start < bytes.length; start += pieceSize) {
        signal?.throwIfAborted();
        const piece = bytes.subarray(start, start + pieceSize);
        await socket.send(piece);
        this.#stdinBytes += piece.length;
      }
    });
  }

  /** Ends its input. */
  closeStdin({ signal }: Abortable = {}): Promise<void> {
    return this.#inTurn(signal, (socket) => {
      this.#stdinClosed = true;
      return socket.send(eof);
    });
  }

  /** Changes the size of its terminal. */
  resize(rows: number, cols: number, { signal }: Abortable = {}): Promise<void> {
    const control: schemas.Control = { type: "resize", terminal: { rows, cols } };
    return this.#inTurn(signal, (socket) => socket.send(JSON.stringify(control)));
  }

  /** Disconnects. */
  close(): Promise<void> {
    this.#closed = true;
    return this.#socket.close(new RekindleError("the process has ended, or the attachment was closed"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Keeps the pieces of writes that were not awaited from mixing. */
  #inTurn(signal: AbortSignal | undefined, send: (socket: Socket) => Promise<void>): Promise<void> {
    return unlessAborted(signal, () => {
      const sent = this.#sending.then(() => (signal?.aborted ? undefined : send(this.#socket)));
      this.#sending = sent.catch(() => {}); // its own caller hears of that
      return sent;
    });
  }

  #obey({ type, exit, offset = 0 }: schemas.Control): void {
    if (type === "exit") this.exit = exit;
    if (type === "skip") [this.skipped, this.#cursor] = [this.skipped + offset - this.#cursor, offset];
  }

  async #receive(): Promise<string | Buffer | undefined> {
    for (let connected = true; !this.#closed; connected = false) {
      try {
        this.#signal?.throwIfAborted();
        if (!connected) await this.#connect();
        connected = true;
        return await this.#socket.receive();
      } catch (error) {
        if (connected && performance.now() - this.#connectedAt > steadyMs) this.#outage.end();
        if (!this.#closed) await this.#outage.sitOut(error, this.#signal);
      }
    }
    return undefined;
  }

  async #connect(): Promise<void> {
    const socket = await Socket.open(this.#server, `${this.#route}?offset=${this.#cursor}`, this.#signal);
    const arrived = Number(socket.headers["rekindle-stdin-bytes"] ?? 0);
    if (arrived < this.#stdinBytes || this.#closed) {
      const lost = new RekindleError("the connection broke, and some of the process's input was lost with it");
      await socket.close(lost);
      throw lost;
    }
    [this.#socket, this.#connectedAt, this.#stdinBytes] = [socket, performance.now(), arrived];
    if (this.#stdinClosed) await socket.send(eof).catch(() => {}); // the next read meets that too
  }
}
