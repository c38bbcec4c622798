import { once } from "node:events";
import type { IncomingHttpHeaders } from "node:http";
import { buffer } from "node:stream/consumers";
import { WebSocket } from "ws";
import { onAbort } from "./abort.js";
import { kindOf, refusal } from "./errors.js";
import type { Server } from "./server.js";

/** This plus an HTTP status is the code with which the server closes a WebSocket for a fault. */
const closeBase = 4000;
/** Reading pauses once so many messages wait. */
const maxUnread = 16;
/** The answer to a close may wait behind output, or never come. */
const closeTimeoutMs = 1000;

/** One WebSocket, whose messages are asked for. Text is a string, and data a Buffer. */
export class Socket {
  /** Those of the handshake. */
  headers: IncomingHttpHeaders = {};

  readonly #server: Server;
  readonly #socket: WebSocket;
  readonly #unread: (string | Buffer)[] = [];
  #open = false;
  #ended: { cause: unknown } | undefined;
  readonly #waiting: (() => void)[] = [];

  /** The signal lasts for as long as the socket. */
  static async open(server: Server, path: string, signal: AbortSignal | undefined): Promise<Socket> {
    signal?.throwIfAborted();
    const socket = new Socket(server, path, signal);
    await socket.#until(() => socket.#open);
    return socket;
  }

  private constructor(server: Server, path: string, signal: AbortSignal | undefined) {
    this.#server = server;
    this.#socket = new WebSocket(server.name.replace(/^http/, "ws") + path, {
      ...server.connection(),
      perMessageDeflate: false,
    });
    const forget = onAbort(signal, () => this.#end(signal?.reason));
    const broke = (cause: unknown) => this.#end(server.unreachable(cause, server.reached));
    this.#socket
      .on("upgrade", (response) => (this.headers = response.headers))
      .on("unexpected-response", (_, response) => {
        server.reached = true;
        buffer(response).then(
          (body) => this.#end(refusal(server.name, response.statusCode ?? 0, response.headers, body)),
          broke,
        );
      })
      .on("open", () => {
        this.#open = server.reached = true;
        this.#wake();
      })
      .on("message", (data: Buffer, isBinary) => {
        if (this.#ended) return;
        if (this.#unread.push(isBinary ? data : data.toString()) >= maxUnread) this.#socket.pause();
        this.#wake();
      })
      .on("error", broke)
      .on("close", (code, reason) => {
        forget();
        if (code > closeBase) this.#end(new (kindOf(code - closeBase))(reason.toString(), code - closeBase));
        else broke(new Error("the connection was closed"));
      });
  }

  /** Returns the next message. After the last, it throws why the connection ended. */
  async receive(): Promise<string | Buffer> {
    if (this.#unread.length === 0) {
      this.#socket.resume();
      await this.#until(() => this.#unread.length > 0);
    }
    return this.#unread.shift() ?? this.receive();
  }

  /** Returns once the message is on its way. */
  async send(message: string | Uint8Array): Promise<void> {
    let sent = false;
    this.#socket.send(message, (error) => {
      sent = !error;
      if (error && this.#socket.isPaused) this.#end(this.#server.unreachable(error, true)); // or its close says why
      this.#wake();
    });
    await this.#until(() => sent);
  }

  /** Disconnects, once what was sent has arrived. Whatever waits throws the cause. */
  async close(cause: unknown): Promise<void> {
    this.#unread.length = 0;
    if (this.#ended) return;
    this.#ended = { cause };
    this.#wake();
    this.#socket.resume();
    this.#socket.close();
    await once(this.#socket, "close", { signal: AbortSignal.timeout(closeTimeoutMs) }).catch(() =>
      this.#socket.terminate(),
    );
  }

  async #until(done: () => boolean): Promise<void> {
    const onSilence = (cause: Error) => this.#end(this.#server.unreachable(cause, true));
    while (!done()) {
      if (this.#ended) throw this.#ended.cause;
      await this.#server.watchdog.watch(new Promise<void>((resolve) => this.#waiting.push(resolve)), { onSilence });
    }
  }

  #wake(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }

  #end(cause: unknown): void {
    if (this.#ended) return;
    this.#ended = { cause };
    this.#socket.terminate();
    this.#wake();
  }
}
